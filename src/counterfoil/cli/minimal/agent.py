"""Where your agent would call the function, it calls the client, and reads a receipt."""

from pathlib import Path

from worker import charge, runtime

if __name__ == "__main__":
    with runtime.local(agent="support-bot", folder=Path(__file__).parent) as client:
        print(client.call(charge, {"invoice": "INV-1", "cents": 5000}, intent="pay-INV-1"))
