"""Training in a loop that the user owns: `Learner` and `make`."""
