"""These are the networks that agents are built from."""
