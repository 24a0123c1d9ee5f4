"""What every door calls. It needs Temporal, and no ledger, tool code or provider credential.

Each method in client.py gives a typed request to sender.py, and transport.py gets that to a worker.
attending.py waits for the answer, and says what is known if none comes.
"""
