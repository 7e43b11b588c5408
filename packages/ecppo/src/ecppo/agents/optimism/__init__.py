"""Scouts look for what is new on some of the copies, and the task's policy imitates their finds."""
