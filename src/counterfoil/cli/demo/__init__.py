"""`counterfoil demo`: the reference deployment, against providers that are told to misbehave.

Start at `stories.py`, which is what the user sees. `setup.py` starts and removes all that it runs on.
"""
