"""Agents are composed of these parts: `collect`, `learn`, and what passes between them."""
