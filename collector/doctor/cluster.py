"""Requests to the API server that doctor's checks share."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from collector.doctor.clock_skew import ClockReading
from collector.doctor.results import Skipped
from collector.kube.decoding import Decoder, Unreadable
from collector.kube.meta import KubeObject, View
from collector.kube.node import Node
from collector.kube.resources import NODES
from collector.kubeclient.api import ApiError, ApiServer, Unreachable, read_body
from collector.kubeclient.credentials import Credentials
from collector.kubeclient.listing import Page
from collector.kubeclient.preflight import startup_error
from collector.kubeclient.streams import name_selector
from collector.util import clock
from collector.util.errors import InquestError

# Enough nodes to cover several node pools, and too few to load a large cluster.
_NODES_LISTED, _NODES_SAMPLED = 500, 10


class _Version(View):
    git_version: str


@dataclass(frozen=True)
class Connection:
    api: ApiServer
    version: str
    user: str | None
    clock: ClockReading | None


async def connect(credentials: Credentials) -> Connection:
    await credentials.headers()
    api, server, requested_at = ApiServer(credentials), credentials.server, clock.now()
    try:
        async with api.open("/version") as response:
            date, answered_at = _parse_date(response.headers.get("Date", "")), clock.now()
            version = Decoder(_Version).decode(await read_body(response, 2**20)).git_version
        # Anyone may read /version, but an access review needs valid credentials.
        await api.can_i("list", "pods")
    except Unreachable as error:
        fix = "check --context, the network and any NetworkPolicy"
        raise InquestError(f"cannot reach the API server at {server}: {error}; {fix}") from None
    except (ApiError, Unreadable) as error:
        raise startup_error(server, error) from None
    reading = ClockReading(requested_at, date, answered_at) if date else None
    return Connection(api, version, await api.username(), reading)


async def some_ready_nodes(api: ApiServer) -> list[Node]:
    try:
        page = Decoder(Page[Node]).decode(await api.read(NODES.path(), {"limit": str(_NODES_LISTED)}, limit=2**27))
    except (ApiError, Unreachable, Unreadable) as error:
        raise InquestError(f"cannot list nodes: {error}") from None
    ready = [node for node in page.items or () if node.has_condition("Ready")]
    return ready[:: math.ceil(len(ready) / _NODES_SAMPLED) or 1]


async def has_namespace(api: ApiServer, name: str) -> bool:
    """Uses `list`, because Inquest's role does not grant `get` on namespaces."""
    try:
        body = await api.read("/api/v1/namespaces", {"fieldSelector": name_selector(name)}, limit=2**22)
        return bool(Decoder(Page[KubeObject]).decode(body).items)
    except (ApiError, Unreachable, Unreadable):
        raise Skipped("the namespaces cannot be listed") from None


def _parse_date(header: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header)
        return date.replace(tzinfo=date.tzinfo or UTC)
    return None
