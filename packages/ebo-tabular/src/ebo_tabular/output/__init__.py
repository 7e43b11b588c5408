"""Results as terminal tables, files and plots."""
