"""A trained policy, ready to act and to value observations."""
