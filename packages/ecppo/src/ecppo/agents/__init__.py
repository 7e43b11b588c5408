"""Agents, behind the one interface in `base`."""
