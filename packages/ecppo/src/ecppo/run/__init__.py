"""The host side of a run: assembly, scheduling, storage and evaluation."""
