"""The engine as a Temporal worker.

workflows.py runs the driver, and activities.py runs the engine. plugin.py adds both to any worker, and
worker.py makes one of our own, on the servers that servers.py finds or starts.
"""
