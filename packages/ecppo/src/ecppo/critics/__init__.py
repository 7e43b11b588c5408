"""A critic has trained value functions (heads) and posterior samples of the value (draws)."""
