"""Ops with a pure-JAX specification and a native version."""
