"""A posterior over MDPs given their logged transitions.

Tables in this package are indexed [action, state], because NumPy reduces a short last axis slowly.
An *outcome* is a next state or, as the last one, the end of the episode.
"""
