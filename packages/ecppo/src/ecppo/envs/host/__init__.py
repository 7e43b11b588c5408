"""Environments that live outside JAX, and are stepped from inside the compiled loop."""
