"""A policy's value where near states are alike: the paper's operator on linear features."""
