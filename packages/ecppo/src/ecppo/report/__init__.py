"""Statistics, figures and Markdown."""
