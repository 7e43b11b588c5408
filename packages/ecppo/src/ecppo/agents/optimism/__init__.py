"""Optimism: when rewards have nothing left to teach, go where the critic's draws disagree."""
