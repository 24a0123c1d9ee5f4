"""S3: puts and deletes that are undone by removing the one version that they added.

That brings back the earlier version, and can't touch what anyone else has written since.
Start at `_tools.py`, which has the contracts. `_api.py` sends the requests.
"""

from counterfoil.connectors.s3._tools import Bucket, Change, Stat

__all__ = ["Bucket", "Change", "Stat"]
