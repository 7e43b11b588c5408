"""From logged transitions to Q-values and policy values with intervals."""
