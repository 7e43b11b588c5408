"""A log's table is modelled by its averages, frozen noise on each backup, and bounds on the rest.

Arrays over *pairs* hold only those that the log tried. Arrays of draws are [pair or state, draw].
"""
