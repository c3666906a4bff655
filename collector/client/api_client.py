"""Implements `IncidentReader` over the HTTP API of an Inquest server, including a 0.1.0 server."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from collector.forecasts.model import Forecasts, Outcome
from collector.incidents.model.bundle import Bundle, Incident
from collector.incidents.model.digests import Position
from collector.observations import Gap
from collector.query.coverage import Coverage
from collector.query.filters import Filter, PageCursor, StatsQuery
from collector.query.fix_questions import fix_parameters
from collector.query.replies import Backlog, Backlogs, Counts, Coverages, Envelopes, Gaps, Page, Related, StreamEvent
from collector.usage.capacity.stats import Stats
from collector.usage.envelopes.envelope import Envelope
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.envelopes.template import Template
from collector.usage.fixes.model import FixCheck, FixChecks, FixQuestion
from collector.util.backoff import Backoff
from collector.util.errors import InquestError, NotFound, ServerUnavailable, error_text
from collector.util.periods import Period

log = logging.getLogger(__name__)

T = TypeVar("T")
Parameters = Iterable[tuple[str, str]]

_MAX_PAGE_SIZE = 1000
_ALL_CAUSES = ("causes", "all")
# The server sends a heartbeat on the stream every 15 s.
_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=60)


class _Problem(msgspec.Struct):
    detail: str


class InquestClient:
    def __init__(self, session: aiohttp.ClientSession, url: URL) -> None:
        self._session, self._url, self._name = session, url, str(url.with_user(None))

    async def page(self, filters: Filter, *, limit: int, after: PageCursor | None = None) -> Page:
        result = Page([], str(after) if after else None)
        while size := min(limit - len(result.incidents), _MAX_PAGE_SIZE):
            paging = [("limit", str(size)), ("cursor", result.next or "")]
            page = await self._read("incidents", Page, [*filters.query(), *paging, _ALL_CAUSES])
            result.incidents += page.incidents
            result.next = page.next
            if page.next is None:
                break
        return result

    async def count(self, filters: Filter) -> int:
        return (await self.counts(filters)).total

    async def counts(self, filters: Filter, by: Sequence[str] = (), *, limit: int | None = None) -> Counts:
        grouping = [("by", ",".join(by)), ("limit", str(limit or ""))]
        return await self._read("counts", Counts, [*filters.query(), *grouping, _ALL_CAUSES])

    async def bundle(self, incident_id: str) -> Bundle | None:
        try:
            return await self._read(f"incidents/{quote(incident_id, safe='')}", Bundle)
        except NotFound:
            return None

    async def bundles(self, filters: Filter) -> AsyncIterator[Bundle]:
        async with self._open("export", [*filters.query(), ("format", "jsonl"), _ALL_CAUSES]) as response:
            position = None
            async for line in _lines(response):
                bundle = msgspec.json.decode(line, type=Bundle)
                position = Position.of(bundle.digests)
                yield bundle
            # A proxy can end a reply cleanly that the server aborted.
            if position and not position.is_last:
                raise aiohttp.ClientPayloadError

    async def related(self, incident: Incident) -> list[Incident]:
        return (await self._read(f"incidents/{quote(incident.id, safe='')}/chain", Related, [_ALL_CAUSES])).incidents

    async def gaps(self, filters: Filter) -> list[Gap]:
        accepted = Filter(filters.since, filters.until, filters.clusters, filters.namespaces, nodes=filters.nodes)
        return (await self._read("gaps", Gaps, accepted.query())).gaps

    async def coverage(self, filters: Filter, window: Period) -> list[Coverage]:
        query = replace(filters, since=window[0], until=window[1]).query()
        return (await self._read("coverage", Coverages, query)).clusters

    async def backlogs(self, filters: Filter) -> list[Backlog]:
        return (await self._read("alerts", Backlogs, filters.query())).sinks

    async def envelopes(self, filters: Filter, *, limit: int, after: str | None = None) -> Envelopes:
        paging = [("limit", str(limit)), ("cursor", after or "")]
        return await self._read("envelopes", Envelopes, [*filters.query(), *paging])

    async def envelope(
        self, key: WorkloadKey, clusters: Sequence[str] = (), candidate: Template | None = None
    ) -> list[Envelope]:
        if candidate is None:
            return (await self.envelopes(Filter.for_workload(key, clusters), limit=_MAX_PAGE_SIZE)).envelopes
        path, body = f"envelopes/{_path_of(key)}/compare", msgspec.json.encode(candidate)
        return (await self._read(path, Envelopes, [("cluster", name) for name in clusters], body)).envelopes

    async def fix_checks(self, key: WorkloadKey, clusters: Sequence[str], question: FixQuestion) -> list[FixCheck]:
        parameters = [*(("cluster", name) for name in clusters), *fix_parameters(question)]
        return (await self._read(f"workloads/{_path_of(key)}/fix", FixChecks, parameters)).clusters

    async def stats(self, query: StatsQuery) -> Stats:
        return await self._read("stats", Stats, [*query.query(), _ALL_CAUSES])

    async def forecasts(self, filters: Filter, *, outcomes: Sequence[Outcome] = (), limit: int) -> Forecasts:
        asked = [("limit", str(limit)), *(("outcome", outcome.value) for outcome in outcomes)]
        return await self._read("forecasts", Forecasts, [*filters.query(), *asked])

    async def follow(self, filters: Filter, after: int | None) -> AsyncIterator[StreamEvent]:
        """After the first successful connection, reconnects after any outage and resumes from the last event."""
        backoff, was_connected, is_disconnected = Backoff(0.5, 10), False, False
        while True:
            position = ("after", "" if after is None else str(after))
            try:
                async with self._open("stream", [*filters.query(), position, _ALL_CAUSES]) as response:
                    if response.content_type != "text/event-stream":
                        raise self._not_inquest()
                    if is_disconnected:
                        log.info("reconnected to %s", self._name)
                    was_connected, is_disconnected = True, False
                    backoff.reset()
                    async for event in _events(response):
                        after = event.id
                        yield event
            except ServerUnavailable as error:
                if not was_connected:
                    raise
                if not is_disconnected:
                    log.warning("%s; reconnecting until the server is back", error.problem)
                is_disconnected = True
            await asyncio.sleep(backoff.next())

    async def _read(self, path: str, kind: type[T], parameters: Parameters = (), body: bytes | None = None) -> T:
        async with self._open(path, parameters, body) as response:
            return msgspec.json.decode(await response.read(), type=kind)

    @asynccontextmanager
    async def _open(
        self, path: str, parameters: Parameters, body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = self._url.joinpath("api/v1", path, encoded=True).with_query([pair for pair in parameters if pair[1]])
        try:
            async with await self._request(url, body) as response:
                if response.status != 200:
                    raise await self._error_of(response, path)
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            problem = f"the certificate of {self._name} is not trusted ({error_text(error.certificate_error)})"
            raise InquestError(f"{problem}; give the CA certificate with --server-ca-file") from None
        except aiohttp.ClientConnectorError as error:
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "connection refused" if refused else error_text(error.os_error)
            raise ServerUnavailable(f"cannot reach {self._name}: {cause}", "check --server") from None
        except (aiohttp.ClientError, TimeoutError):
            fix = "try again, check http:// or https:// in --server, and read the server's log"
            raise ServerUnavailable(f"{self._name} timed out or closed the connection", fix) from None
        except msgspec.DecodeError:
            raise self._not_inquest() from None

    async def _request(self, url: URL, body: bytes | None) -> aiohttp.ClientResponse:
        response = await self._session.request("POST" if body else "GET", url, data=body, allow_redirects=False)
        # A 0.1.0 server rejects `causes`. This is not remembered, because the server may be upgraded at any time.
        if response.status == 400 and "causes" in url.query:
            response.release()
            return await self._request(
                url.with_query([pair for pair in url.query.items() if pair != _ALL_CAUSES]), body
            )
        return response

    async def _error_of(self, response: aiohttp.ClientResponse, path: str) -> InquestError:
        status = response.status
        if response.content_type != "application/problem+json":
            if status >= 500:
                return ServerUnavailable(f"{self._name} returned HTTP {status}", "check --server")
            return self._not_inquest(f" (HTTP {status})")
        detail = msgspec.json.decode(await response.content.read(2**16), type=_Problem).detail
        if status == 401:
            return InquestError(f"{self._name} needs a token or rejected yours; set --token-file or INQUEST_TOKEN")
        if status == 404 and path.startswith("incidents/"):
            return NotFound(detail)
        if status == 404:
            fix = "check the URL and its path in --server, or upgrade the server if it is older than this command"
            return InquestError(f"{self._name} is not an Inquest API that has this route (HTTP 404); {fix}")
        return (ServerUnavailable if status >= 500 else InquestError)(f"{self._name}: {detail}")

    def _not_inquest(self, status: str = "") -> InquestError:
        return InquestError(f"{self._name} is not an Inquest API{status}; check the URL and its path in --server")


@asynccontextmanager
async def connect(server: str, token: str | None, ca_file: Path | None) -> AsyncIterator[InquestClient]:
    try:
        url = URL(server if "://" in server else f"http://{server}")
        is_valid = url.scheme in ("http", "https") and bool(url.host) and not (url.user and token)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InquestError("--server is not a valid URL; give a URL such as http://127.0.0.1:8080")
    try:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file) if ca_file else True)
    except OSError as error:
        raise InquestError(f"cannot use {ca_file}: {error_text(error)}; --server-ca-file must be a PEM file") from None
    headers = {"Authorization": f"Bearer {token}"} if token else None
    async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=_TIMEOUT) as session:
        yield InquestClient(session, url)


def _path_of(key: WorkloadKey) -> str:
    return "/".join(quote(part, safe="") for part in key)


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own line reader has a length limit that a bundle can exceed."""
    pending: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join((*pending, end))
            pending = []
        pending.append(rest)
    if any(pending):
        raise aiohttp.ClientPayloadError


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[StreamEvent]:
    fields: dict[bytes, bytes] = {}
    async for line in _lines(response):
        if line:
            name, _, value = line.partition(b": ")
            fields[name] = value
            continue
        if fields.get(b"id", b"").isdigit():
            number, event = int(fields[b"id"]), fields.get(b"event")
            if event == b"incident":
                yield StreamEvent(number, "incident", msgspec.json.decode(fields[b"data"], type=Incident))
            else:
                yield StreamEvent(number, "reset" if event == b"reset" else "position")
        fields = {}
