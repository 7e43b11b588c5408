"""Logs: recording one, reading one, and judging a policy on one."""
