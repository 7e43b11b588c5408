"""These modules are pure functions of arrays."""
