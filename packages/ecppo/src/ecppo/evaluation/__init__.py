"""Plays whole episodes with a policy, to measure or to film it."""
