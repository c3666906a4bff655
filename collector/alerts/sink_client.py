"""Sends HTTP requests to a sink. Results never include the URL or a library's error text: both may hold a secret."""

import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import aiohttp

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.messages import Message
from collector.alerts.sinks.base import DeliveryResult, Reply, Request, RetryLater, Sink
from collector.kubeclient import proxies
from collector.util import clock

_MAX_RETRY_AFTER = timedelta(hours=1)
_MAX_REPLY_BYTES = 4096


class SinkClient:
    def __init__(self, sink: Sink, session: aiohttp.ClientSession) -> None:
        self._sink, self._session = sink, session

    async def deliver(self, messages: Sequence[Message | ForecastMessage]) -> DeliveryResult:
        """A forecast's message comes alone."""
        if isinstance(first := messages[0], ForecastMessage):
            request = self._sink.render_forecast(first, clock.now())
        else:
            request = self._sink.render([message for message in messages if isinstance(message, Message)], clock.now())
        reply = await self.send(request)
        return self._sink.classify_reply(reply) if isinstance(reply, Reply) else reply

    async def send(self, request: Request) -> Reply | RetryLater:
        url, body = self._sink.url, b""
        headers = {"User-Agent": "inquest", **request.headers, **self._sink.headers}
        try:
            async with self._session.request(
                request.method,
                url,
                data=request.body,
                headers=headers,
                ssl=self._sink.tls or True,
                allow_redirects=False,
            ) as response:
                with suppress(aiohttp.ClientError, TimeoutError):  # The status counts, even if no body arrives.
                    body = await response.content.read(_MAX_REPLY_BYTES)
                return Reply(response.status, body, _retry_after(response.headers.get("Retry-After", "")))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return RetryLater(_describe(error), pauses_sink=True)


@asynccontextmanager
async def sink_client_for(sink: Sink) -> AsyncIterator[SinkClient]:
    proxy = proxies.proxy_from_environment(sink.url)
    async with proxies.open_session(proxy, timeout=aiohttp.ClientTimeout(total=sink.timeout)) as session:
        yield SinkClient(sink, session)


def _retry_after(text: str) -> timedelta | None:
    try:
        if text.strip().isdecimal():
            return min(timedelta(seconds=int(text)), _MAX_RETRY_AFTER)
        at: datetime = parsedate_to_datetime(text)
    except OverflowError:
        return _MAX_RETRY_AFTER
    except ValueError:
        return None
    return min(max(at.replace(tzinfo=at.tzinfo or UTC) - clock.now(), timedelta(0)), _MAX_RETRY_AFTER)


def _describe(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "the request timed out"
        case aiohttp.ClientConnectorCertificateError():
            return "the TLS certificate is not trusted"
        case aiohttp.ClientSSLError() | ssl.SSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientHttpProxyError(status=status):
            return f"the proxy answered HTTP {status}"
        case aiohttp.ClientProxyConnectionError() | proxies.SocksError():
            return "the connection through the proxy failed"
        case aiohttp.ClientConnectorDNSError():
            return "the DNS lookup failed"
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            return "connection refused"
        case aiohttp.ClientConnectorError():
            return "the connection failed"
    return "the connection was closed, or the reply was not HTTP"
