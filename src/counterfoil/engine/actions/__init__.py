"""Carrying out what a workflow was told to do. Any action may come twice, or late.

Each reads the facts, calls the user's function with no lock held, and stores what it said. Start at send.py.
"""
