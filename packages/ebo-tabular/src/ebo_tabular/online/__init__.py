"""Agents that explore a task by Thompson sampling, and their regret."""
