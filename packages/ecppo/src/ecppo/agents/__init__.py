"""Every agent implements the interface in `base`."""
