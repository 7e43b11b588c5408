"""Brings what an earlier release stored up to today's formats, in memory only."""
