"""What is kept on disk, and its migrations."""
