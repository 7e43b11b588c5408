"""These modules declare, read, check and fill in the settings of a run."""
