"""The engine as a Temporal worker.

workflows.py runs the driver, and activities.py runs the engine. plugin.py adds both to any worker, worker.py
makes one of our own, and runtime.py is the user's way to either.
"""
