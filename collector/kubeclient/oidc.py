"""The kubeconfig's `oidc` auth provider: refreshes the ID token, and saves the new tokens for kubectl."""

import base64
import logging
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar
from urllib.parse import quote_plus

import aiohttp
import msgspec
from yarl import URL

from collector.kubeclient import kubeconfig, proxies, tls
from collector.kubeclient.kubeconfig import Context, CredentialsError, Entry
from collector.kubeclient.responses import ApiError, Unreachable, checked_response, has_status, read_body
from collector.util import clock
from collector.util.errors import error_text

log = logging.getLogger(__name__)

T = TypeVar("T")

_TIMEOUT = aiohttp.ClientTimeout(total=20)
_MAX_REPLY_BYTES = 2**20
# A token must not expire on its way to the server.
_EXPIRY_MARGIN = timedelta(seconds=10)


class _Claims(msgspec.Struct):
    exp: float


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str
    refresh_token: str | None = None


class OidcProvider:
    def __init__(self) -> None:
        self._token: str | None = None
        self._stored: Entry = {}  # The provider's settings as the file has them.
        self._unsaved: dict[str, str] = {}

    @property
    def is_expired(self) -> bool:
        return self._token is not None and _is_expired(self._token)

    async def user(self, context: Context) -> Entry:
        """Returns the ID token as a kubeconfig's user."""
        stored = context.user["auth-provider"].get("config") or {}
        if stored != self._stored:  # The tokens were saved, or kubectl has newer ones.
            self._stored, self._unsaved = stored, {}
        if _is_expired((settings := stored | self._unsaved).get("id-token") or ""):
            self._unsaved = await _refresh(settings)
        if self._unsaved and context.user_file:
            try:
                kubeconfig.save_auth_provider(context.user_file, context.user_name, self._unsaved)
            except OSError as error:
                cause = f"cannot save the refreshed OIDC tokens in {context.user_file} ({error_text(error)})"
                log.warning("%s, so kubectl may have to sign in again", cause)
        self._token = (stored | self._unsaved)["id-token"]
        return {"token": self._token}


def _is_expired(token: str) -> bool:
    """Only the API server verifies the token."""
    with suppress(ValueError, IndexError):
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=_Claims)
        return claims.exp <= (clock.now() + _EXPIRY_MARGIN).timestamp()
    return True


async def _refresh(settings: Entry) -> dict[str, str]:
    if missing := [key for key in ("refresh-token", "idp-issuer-url", "client-id") if not settings.get(key)]:
        raise CredentialsError(f"the kubeconfig has no valid OIDC id-token, and no {missing[0]}; sign in again")
    issuer = URL(settings["idp-issuer-url"].rstrip("/"))
    try:
        discovery = await _request(settings, issuer / ".well-known/openid-configuration", _Discovery)
        tokens = await _redeem(settings, URL(discovery.token_endpoint))
    except Unreachable as error:
        fix = "check the network, and idp-certificate-authority in the kubeconfig"
        raise CredentialsError(f"cannot refresh the OIDC token at {issuer.host}: {error}; {fix}") from None
    except ApiError as error:  # The message is left out, because an issuer may repeat the refresh token.
        cause = f"the OIDC issuer {issuer.host} refused to refresh the token (HTTP {error.code})"
        raise CredentialsError(f"{cause}; sign in again") from None
    return {"id-token": tokens.id_token, "refresh-token": tokens.refresh_token or settings["refresh-token"]}


async def _redeem(settings: Entry, endpoint: URL) -> _Tokens:
    """An issuer takes the client's secret either in a header or in the form. kubectl tries them in this order too."""
    form = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    client = {"client_id": str(settings["client-id"]), "client_secret": str(settings.get("client-secret") or "")}
    basic = base64.b64encode(":".join(map(quote_plus, client.values())).encode()).decode()
    try:
        return await _request(settings, endpoint, _Tokens, form, {"Authorization": f"Basic {basic}"})
    except ApiError as error:
        if not has_status(error, 400, 401, 403):
            raise
    return await _request(settings, endpoint, _Tokens, form | {key: value for key, value in client.items() if value})


async def _request(
    settings: Entry, url: URL, reply: type[T], form: Entry | None = None, headers: dict[str, str] | None = None
) -> T:
    ca_data = base64.b64decode(settings.get("idp-certificate-authority-data") or "").decode()
    trust = tls.client_context(settings.get("idp-certificate-authority") or None, ca_data=ca_data or None)
    async with proxies.open_session(proxies.proxy_from_environment(url), timeout=_TIMEOUT) as session:
        # A redirect could send the refresh token to any host.
        method, may_redirect = ("POST", False) if form else ("GET", True)
        request = session.request(method, url, data=form, headers=headers, ssl=trust, allow_redirects=may_redirect)
        async with checked_response(request) as response:
            body = await read_body(response, _MAX_REPLY_BYTES)
    try:
        return msgspec.json.decode(body, type=reply)
    except ValueError as error:
        raise Unreachable(f"the response is not valid ({error_text(error)})") from None
