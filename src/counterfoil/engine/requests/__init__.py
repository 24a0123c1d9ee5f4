"""Answering requests, with a file for each family of verbs.

dispatch.py reads a request as its type in model/protocol/verbs.py, and calls the function that `@handles` it.
"""
