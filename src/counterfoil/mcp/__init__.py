"""MCP, both ways: serve the worker's tools, or give contracts to another server's. See docs/mcp.md.

To serve, start at `_server.py`: it turns each MCP request into a client's call, and `_listing.py` words the
answer. `_upstream.py` is the other way: it makes a `cf.Tool` that calls another server's tool, and
`_safest.py` gives one to each tool of a server that we know nothing about.
"""

from counterfoil._extras import extra

with extra("mcp"):
    import mcp  # noqa: F401

from counterfoil.mcp._server import server
from counterfoil.mcp._upstream import Upstream, UpstreamError

__all__ = ["Upstream", "UpstreamError", "server"]
