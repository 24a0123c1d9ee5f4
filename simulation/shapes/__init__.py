"""The world of setters and repeatable tools. Its workers and its Temporal are those of the other world.

`backend` is the provider, and `records` is what it writes down. `setters` and `repeats` judge by those
records, and `wishes` by what agents asked for. `checks` calls them as things happen.
"""
