"""Keeps the credentials and TLS settings for the API server current, from a kubeconfig or a service account.

No Kubernetes client library does this, because importing one takes 36 MiB and half a second.
"""

import asyncio
import os
import re
import ssl
import time
from collections.abc import Mapping

import aiohttp
from yarl import URL

from collector.kubeclient import gcp, proxies
from collector.kubeclient.exec_plugin import ExecPlugin
from collector.kubeclient.kubeconfig import Context, CredentialsError, Entry, find_files, read_context
from collector.kubeclient.oidc import OidcProvider
from collector.kubeclient.server_settings import ServerSettings
from collector.redaction.redactor import Redactor
from collector.util.errors import InquestError, error_text

__all__ = ["Credentials", "CredentialsError"]

# client-go reads a token file this often too.
_REFRESH_INTERVAL = 60
# All watches get the same 401 at once, and one reload is enough for all of them.
_RELOAD_INTERVAL = 2
# Holds the largest object that etcd takes by default.
_READ_BUFFER_BYTES = 2**21
_STATIC_CREDENTIALS = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}


class Credentials:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._paths, self._context_name = find_files(kubeconfig, context), context
        self._plugin, self._oidc = ExecPlugin(), OidcProvider()
        self.settings = ServerSettings()  # When this value changes, existing connections must be replaced.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Trusts nobody until the first load.
        self._proxy: URL | None = None
        self._sessions: dict[URL | None, aiohttp.ClientSession] = {}
        self._loading: asyncio.Task[CredentialsError | None] | None = None
        self._loaded_at = -float("inf")
        self.context: Context | None = None  # None for a pod's service account.

    @property
    def server(self) -> str:
        return re.sub(r"//[^/]*@", "//", self.settings.url)

    @property
    def cluster_name(self) -> str:
        return self.context.cluster_name if self.context else "default"

    @property
    def namespace(self) -> str:
        return (self.context and self.context.namespace) or "default"

    async def headers(self) -> dict[str, str]:
        if self._is_stale():
            if self._loading is None or self._loading.done():
                self._loading = asyncio.create_task(self._try_load())
            # A caller's timeout must not interrupt a sign-in, or lose a refresh token that works only once.
            if error := await asyncio.shield(self._loading):
                raise error
        return {"Authorization": self.settings.authorization} if self.settings.authorization else {}

    def invalidate(self) -> None:
        """Drops the cached token after a 401, even if the token has not expired."""
        if time.monotonic() - self._loaded_at > _RELOAD_INTERVAL:
            self._loaded_at = -float("inf")
            self._plugin.forget()

    async def send(
        self, path: str, query: Mapping[str, str], accept: str, body: object, timeouts: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """Returns the response with its status unchecked and its body unread."""
        headers = {"Accept": accept, "User-Agent": "inquest", **await self.headers()}
        if self._proxy not in self._sessions:
            self._sessions[self._proxy] = proxies.open_session(self._proxy, read_bufsize=_READ_BUFFER_BYTES)
        # A password in the server's URL counts only if there is no token, because aiohttp refuses to send both.
        server = self.server if "Authorization" in headers else self.settings.url
        # aiohttp pools connections by TLS context, so a renewed certificate gets new ones and cuts no watch.
        return await self._sessions[self._proxy].request(
            "GET" if body is None else "POST",
            f"{server}{path}",
            params=query,
            headers=headers,
            json=body,
            ssl=self._tls,
            timeout=timeouts,
        )

    async def aclose(self) -> None:
        if self._loading:
            self._loading.cancel()
            await asyncio.wait([self._loading])
        for session in self._sessions.values():
            await session.close()

    def _is_stale(self) -> bool:
        is_expired = self._plugin.is_expired or self._oidc.is_expired
        return time.monotonic() - self._loaded_at > (_RELOAD_INTERVAL if is_expired else _REFRESH_INTERVAL)

    async def _try_load(self) -> CredentialsError | None:
        """Returns the error, because no caller may be left to take an exception."""
        try:
            await self._load()
        except InquestError as error:
            return CredentialsError(error)
        except Exception as error:  # A malformed file can raise any exception.
            files = os.pathsep.join(map(str, self._paths))
            source = f"the kubeconfig {files}" if files else "the pod's service account"
            cause = f"cannot use {source}: {_without_secrets(error)}"
            return CredentialsError(f"{cause}; check that kubectl works with the same credentials")
        return None

    async def _load(self) -> None:
        if self._paths:
            context = self.context = read_context(self._paths, self._context_name)
            self._context_name = context.name  # `kubectl config use-context` must not move a running collector.
            settings = ServerSettings.of_entries(context.cluster, await self._static_user(context))
            proxy = _proxy_of(context.cluster)
        else:
            # No proxy: a pod's HTTPS_PROXY is meant for the alert receivers outside the cluster.
            settings, proxy = ServerSettings.of_pod(), None
        if settings != self.settings:
            self._tls = settings.tls_context(verify=settings.verify, server_name=settings.server_name)
        self.settings, self._proxy, self._loaded_at = settings, proxy, time.monotonic()

    async def _static_user(self, context: Context) -> Entry:
        """Replaces a plugin or an auth provider with the credential that it gives now."""
        user, provider = context.user, context.user.get("auth-provider", {})
        if provider.get("name") == "oidc":
            return user | await self._oidc.user(context)
        if provider.get("name") == "gcp":
            return user | {"token": await gcp.access_token(provider.get("config") or {})}
        if "exec" in user and _STATIC_CREDENTIALS.isdisjoint(user):
            return await self._plugin.user(context)
        return user


def _proxy_of(cluster: Entry) -> URL | None:
    if "proxy-url" in cluster:
        return proxies.parse_proxy(cluster["proxy-url"], "the kubeconfig's proxy-url")
    return proxies.proxy_from_environment(URL(cluster["server"]))


def _without_secrets(error: Exception) -> str:
    # An error may print the whole faulty entry, and PyYAML quotes the faulty line.
    text = re.sub(r"(?s)/?\{.*\}|\n\s+in \".*", "", str(error))
    if isinstance(error, AttributeError | TypeError | KeyError):
        text = "the file is not a valid kubeconfig"
    return error_text(Exception(Redactor().text(text)))
