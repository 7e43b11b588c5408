"""Soft actor-critic on an ensemble of epistemic Bellman operators."""
