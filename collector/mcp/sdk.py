"""Checks for the SDK, which is an extra."""

from importlib.util import find_spec

from collector.util.errors import InquestError


def require_sdk() -> None:
    # Before its version 2, the SDK had no `mcp_types`.
    if not (find_spec("mcp") and find_spec("mcp_types")):
        raise InquestError("the MCP SDK, version 2, is not installed; install Inquest with `pip install '.[mcp]'`")
