"""Decides which kubelet certificates are accepted, and which credentials a kubelet then gets."""

import asyncio
import math
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from collector.kube.decoding import Decoder, Unreadable
from collector.kube.meta import View
from collector.kubeclient.api import ApiError, ApiServer, Unreachable
from collector.kubeclient.credentials import CredentialsError

# The shortest life that the API server gives a token.
_TOKEN_SECONDS = 600
# A rotated CA or a replaced account is noticed this soon, and a token outlasts nine failed renewals.
_RENEW_SECONDS = 60
# Thousands of nodes wait for one answer, so a failure is not retried for each of them.
_RETRY_SECONDS = 5
_MAX_REPLY_BYTES = 2**21


@dataclass(frozen=True)
class KubeletTrust:
    """By default, a kubelet with a certificate from the cluster's CA gets Inquest's own credentials."""

    ca_file: Path | None = None
    ca_configmap: str | None = None  # NAMESPACE/NAME
    insecure_as: str | None = None  # NAMESPACE/NAME of a service account. Overrides `insecure_tls`.
    insecure_tls: bool = False


class TrustError(Unreachable):
    """Inquest has no CA bundle or no token for the kubelets."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.fix = fix


class _ConfigMap(View):
    data: dict[str, str] | None = None


class _TokenStatus(View):
    token: str


class _TokenRequest(View):
    status: _TokenStatus


class _Renewed:
    """A text that is fetched every minute. While fetching fails, the last text is used for `lifetime` seconds."""

    def __init__(self, fetch: Callable[[], Awaitable[str]], lifetime: float = math.inf) -> None:
        self._fetch, self._lifetime, self._lock = fetch, lifetime, asyncio.Lock()
        self._text, self._error = "", TrustError("the API server did not answer in time", "check the API server")
        self._due = self._expires = -math.inf

    async def get(self) -> str:
        # Kubelets are still sampled while the API server hangs.
        if not (self._lock.locked() and time.monotonic() < self._expires):
            async with self._lock:
                await self._renew_if_due()
        if time.monotonic() >= self._expires:
            raise self._error.with_traceback(None)
        return self._text

    async def _renew_if_due(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        try:
            async with asyncio.timeout(_RETRY_SECONDS):
                self._text = await self._fetch()
        except (TrustError, TimeoutError) as error:
            self._error = error if isinstance(error, TrustError) else self._error
            self._due = time.monotonic() + _RETRY_SECONDS
        else:
            self._due, self._expires = now + _RENEW_SECONDS, now + self._lifetime


class KubeletCredentials:
    def __init__(self, api: ApiServer, trust: KubeletTrust) -> None:
        self._api, self._trust = api, trust
        self._token, self._bundle = _Renewed(self._request_token, _TOKEN_SECONDS), _Renewed(self._read_bundle)
        # Holds no client certificate, which would tell an unverified server who Inquest is.
        self._anonymous_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._anonymous_tls.check_hostname, self._anonymous_tls.verify_mode = False, ssl.CERT_NONE
        self._tls = self._anonymous_tls
        self._tls_inputs: object = None

    async def current(self) -> tuple[Mapping[str, str], ssl.SSLContext]:
        """The headers and the TLS context of a request. Raises `Unreachable`."""
        if self._trust.insecure_as:
            return {"Authorization": f"Bearer {await self._token.get()}"}, self._anonymous_tls
        credentials, verify = self._api.credentials, not self._trust.insecure_tls
        try:
            headers = await credentials.headers()
        except CredentialsError as error:
            raise Unreachable(str(error)) from None
        bundle = await self._bundle.get() if verify else ""
        if self._tls_inputs != (inputs := (credentials.settings, bundle)):
            try:
                self._tls, self._tls_inputs = credentials.settings.tls_context(verify=verify), inputs
            except (ValueError, OSError) as error:  # With insecure-skip-tls-verify, nothing has used the CA yet.
                reason = f"cannot use the cluster's credentials: {getattr(error, 'strerror', error)}"
                raise TrustError(reason, "check the kubeconfig's certificates") from None
            if bundle:
                self._tls.load_verify_locations(cadata=bundle)
                # As in Go, a bundle may hold an intermediate CA without its root.
                self._tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return headers, self._tls

    async def _request_token(self) -> str:
        namespace, _, name = (self._trust.insecure_as or "").partition("/")
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        spec = {"expirationSeconds": _TOKEN_SECONDS}
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
        try:
            reply = await self._api.read(path, limit=_MAX_REPLY_BYTES, body=request)
            return Decoder(_TokenRequest).decode(reply).status.token
        except (ApiError, Unreachable, Unreadable) as error:
            fix = f"check that the service account {name} exists in {namespace}, and that Inquest may create its tokens"
            raise TrustError(f"no token for kubelets: {_cause(error)}", fix) from None

    async def _read_bundle(self) -> str:
        file, configmap = self._trust.ca_file, self._trust.ca_configmap
        return (_read_file(file) if file else "") + (await self._read_configmap(configmap) if configmap else "")

    async def _read_configmap(self, reference: str) -> str:
        """A pod cannot mount a ConfigMap of another namespace, and a copy would miss the next rotation of the CA."""
        namespace, _, name = reference.partition("/")
        fix = f"check that the ConfigMap {name} in {namespace} holds PEM certificates, and that Inquest may get it"
        try:
            reply = await self._api.read(f"/api/v1/namespaces/{namespace}/configmaps/{name}", limit=_MAX_REPLY_BYTES)
            return _checked("\n".join((Decoder(_ConfigMap).decode(reply).data or {}).values()), fix)
        except (ApiError, Unreachable, Unreadable) as error:
            raise TrustError(f"cannot use the kubelets' CA bundle: {_cause(error)}", fix) from None


def _read_file(path: Path) -> str:
    fix = "check --kubelet-ca-file"
    try:
        return _checked(path.read_text("utf-8", "ignore"), fix)
    except (OSError, TrustError) as error:
        raise TrustError(f"cannot use {path}: {getattr(error, 'strerror', error)}", fix) from None


def _checked(text: str, fix: str) -> str:
    bundle = text.encode("ascii", "ignore").decode() + "\n"  # `cadata` refuses other characters, even in a comment.
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=bundle)
    except (ssl.SSLError, ValueError):
        raise TrustError("it holds no valid PEM certificate", fix) from None
    return bundle


def _cause(error: Exception) -> str:
    """A refusal's own text is too long for the reason of a gap, which must also hold the fix."""
    return f"HTTP {error.code}" if isinstance(error, ApiError) else str(error)
