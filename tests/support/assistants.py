"""The MCP SDK's own client, and calls that cover every tool."""

import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

SINCE = {"since": "2020-01-01"}
PARTS = ("timeline", "logs", "signals", "kills", "kernel_report", "eviction_order", "nodes")


@asynccontextmanager
async def over_http(url, token=None, **settings):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), **settings) as client,
    ):
        yield client


def calls(workload, *incident_ids):
    yield from ((name, SINCE) for name in ("count_incidents", "find_incidents", "list_forecasts", "get_coverage"))
    yield from ((name, {"workload": workload}) for name in ("get_usage", "check_fix"))
    for incident_id in incident_ids:
        yield "get_incident", {"id": incident_id}
        yield from (("get_evidence", {"id": incident_id, "part": part}) for part in PARTS)


async def data_of(client, name, *, is_error=False, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error == is_error, result
    return json.loads(result.content[0].text)["cluster_data"]
