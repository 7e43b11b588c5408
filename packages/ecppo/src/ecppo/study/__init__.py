"""Grids of environments, agents and seeds: planning, running and reporting them."""
