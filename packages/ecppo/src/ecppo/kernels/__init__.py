"""Each op here has a pure-JAX specification and a native version."""
