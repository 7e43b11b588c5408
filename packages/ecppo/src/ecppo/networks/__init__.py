"""Networks as agents see them."""
