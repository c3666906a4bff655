"""Validates the serving flags and runs the server. Refuses to serve the network without an explicit --auth."""

import logging
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from prometheus_client import generate_latest

from collector.config.file import Config
from collector.store.db.database import Database
from collector.store.reader import Reader
from collector.store.sessions import SessionStore
from collector.usage.capacity.stats import Stats
from collector.util.errors import InquestError, error_text
from collector.util.health import Health
from collector.web import oidc_settings
from collector.web.app import create_app
from collector.web.authentication import Authenticator, StaticToken
from collector.web.kubernetes_auth import open_authenticator
from collector.web.listener import Listener
from collector.web.oidc_settings import OidcSettings
from collector.web.sessions import Sessions
from collector.web.site import Site

log = logging.getLogger(__name__)

_PREFIX = re.compile(r"(?:/[A-Za-z0-9][-\w.~]*)*", re.ASCII)
_MAX_SESSION_LIFETIME = timedelta(days=365)


@dataclass(frozen=True)
class ServerSettings(OidcSettings):
    listen: str
    auth: str | None = None
    token: str | None = field(default=None, repr=False)
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    path_prefix: str = ""
    allow_host: tuple[str, ...] = ()
    session_lifetime: timedelta = timedelta(hours=8)


class WebServer:
    """Binds its socket when created, so that a busy port or a wrong flag is reported before any other work."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._tls = settings, _tls(settings)
        self._auth = settings.auth or ("token" if settings.token else None)
        self._prefix = f"/{settings.path_prefix.strip('/')}".rstrip("/")
        if not _PREFIX.fullmatch(self._prefix) or self._prefix.split("/")[1:2] in (["api"], ["static"]):
            raise InquestError(f"--path-prefix is {settings.path_prefix!r}; give a plain path, such as /inquest")
        if self._auth == "token" and not settings.token:
            raise InquestError("--auth token needs a token; give --token-file, or set INQUEST_TOKEN")
        if not timedelta(0) < settings.session_lifetime <= _MAX_SESSION_LIFETIME:
            raise InquestError("--session-lifetime must be more than 0 and at most 365d; give a duration such as 8h")
        self._provider_tls = None
        if settings.oidc_issuer_url or settings.oidc_client_id:
            if self._auth != "kubernetes":
                raise InquestError("OpenID Connect needs the cluster's RBAC; give --auth kubernetes too")
            oidc_settings.check(settings, self._prefix)
            self._provider_tls = oidc_settings.provider_tls(settings)
        self._static_token = StaticToken(settings.token or "") if self._auth == "token" else None
        self._listener = Listener(settings.listen)
        if self._auth is None and not self._listener.is_loopback:
            self._listener.close()
            raise InquestError(
                f"--listen {settings.listen} is open to the network, and needs authentication; "
                "give --token-file FILE or --auth kubernetes, or opt out with --auth none"
            )
        self.url = f"http{'s' if self._tls else ''}://{self._listener.address}{self._prefix}"

    @asynccontextmanager
    async def serving(
        self,
        database: Database,
        health: Health,
        *,
        kubeconfig: str | None = None,
        context: str | None = None,
        cluster: str | None = None,
        metrics: Callable[[], bytes] = generate_latest,
        add_activity: Callable[[Stats], Awaitable[None]] | None = None,
        config: Config | None = None,
    ) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            # Use a separate connection pool, so that readers cannot take all of the collector's connections.
            pool = await stack.enter_async_context(database.with_own_pool())
            store, sessions = Reader(pool), Sessions(SessionStore(pool), self._settings.session_lifetime)
            authenticator: Authenticator | None = self._static_token
            if self._auth == "kubernetes":
                authenticator = await stack.enter_async_context(open_authenticator(kubeconfig, context, cluster, store))
            provider = None
            if self._provider_tls:
                # Imported here, because Authlib is slow to load.
                from collector.web.oidc_client import open_client

                provider = await stack.enter_async_context(open_client(self._settings, self._provider_tls))
            if not self._listener.is_loopback and not authenticator:
                log.warning("anyone who can reach %s can read every incident and log tail", self.url)
            elif not self._listener.is_loopback and not self._tls:
                log.warning("tokens reach %s unencrypted; give --tls-cert-file, or terminate TLS at a proxy", self.url)
            names = frozenset(name.lower() for name in self._settings.allow_host)
            checks_host = bool(names) or (self._listener.is_loopback and not authenticator)
            hosts = names if checks_host else None
            site = Site(
                store,
                health,
                authenticator,
                hosts,
                self._prefix,
                metrics,
                add_activity,
                sessions=sessions,
                provider=provider,
                config=config or Config(),
            )
            async with self._listener.serving(create_app(site), self._tls):
                yield

    def close(self) -> None:
        self._listener.close()


def _tls(settings: ServerSettings) -> ssl.SSLContext | None:
    certificate, key = settings.tls_cert_file, settings.tls_key_file
    if certificate is None:
        if key:
            raise InquestError("--tls-key-file needs a certificate; give --tls-cert-file too")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # An empty password stops OpenSSL from prompting on the terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        why = "they are not a matching pair" if isinstance(error, ssl.SSLError) else error_text(error)
        raise InquestError(
            f"cannot use the certificate {certificate} with its key: {why}; "
            "give --tls-cert-file and --tls-key-file as PEM files, with an unencrypted key"
        ) from None
    return context
