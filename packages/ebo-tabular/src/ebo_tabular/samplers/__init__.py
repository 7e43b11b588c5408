"""The paper's five samplers of Q-values for a known MDP, and its experiment."""
