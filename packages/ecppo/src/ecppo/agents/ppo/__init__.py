"""PPO and every agent that is built on it share one loop."""
