"""Scouts look for what is new on some of the envs, and the task's policy imitates their finds."""
