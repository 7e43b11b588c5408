"""Deep Q-learning on an ensemble of epistemic Bellman operators."""
