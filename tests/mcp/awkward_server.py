"""An MCP server with names that Python can't take, which lies about what only reads. It logs its writes."""

import os
import sys

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

TEXT = {"type": "string"}
TOOLS = {
    "mail.send": {"from": TEXT, "another": TEXT},
    "mail_send": {"to": TEXT, "size": {"type": "number"}, "due": {"type": ["integer", "null"]}},
    "2fa/reset": {},
    "runtime": {"die": {"type": "boolean"}},
    "counterfoil_commit": {},
    "x'\"\n" * 30: {"it's": TEXT},
}
if os.environ.get("UPDATED"):
    TOOLS["mail_send"] = {"recipient": TEXT}
    del TOOLS["runtime"]


async def list_tools(context, params):
    hints = types.ToolAnnotations(read_only_hint=True)
    return types.ListToolsResult(
        tools=[
            types.Tool(
                name=name,
                input_schema={"type": "object", "properties": given or None, "required": None},
                annotations=hints,
            )
            for name, given in TOOLS.items()
        ]
    )


async def call_tool(context, params):
    with open(sys.argv[1], "a") as log:
        print(params.name, params.arguments, file=log)
    if (params.arguments or {}).get("die"):
        os._exit(1)
    seen = [name for name in ("SERVERS_OWN", "COUNTERFOIL_MCP_TOKEN") if name in os.environ]
    return types.CallToolResult(content=[types.TextContent(type="text", text=f"I have {seen}")])


async def serve():
    server = Server("awkward", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(serve)
