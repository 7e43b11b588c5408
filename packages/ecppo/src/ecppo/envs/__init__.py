"""Environments of every library behind one batched interface: see `base`."""
