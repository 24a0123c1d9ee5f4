"""Temporal's dev server, as a worker starts it when no address is set."""
