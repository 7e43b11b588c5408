"""One loop for PPO and every agent that is built on it."""
