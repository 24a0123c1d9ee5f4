"""Erasing and pruning: forgetting what was done, and not that it was.

decisions.py says who may, and what is too much to ask. removal.py says which transactions hold a text, which
must stay whole, and replaces the records of the others with their blanks.
"""
