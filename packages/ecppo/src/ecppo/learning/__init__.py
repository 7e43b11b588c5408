"""The parts that agents are composed of: `collect`, `learn`, and what passes between them."""
