"""Logs and policies, from files, data frames and arrays."""
