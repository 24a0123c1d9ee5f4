"""All that clients, workflows and workers say to each other. Histories hold it, so it is a stored format.

A client sends one of the requests in verbs.py. The worker's reply carries that verb's answer, from answers.py
or reports.py. A transaction's workflow is also told which actions to run next: see wire.py.
"""
