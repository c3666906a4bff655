"""Reads the API server's address, its CA and the static credentials, from a kubeconfig's entries or from the pod."""

import base64
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from yarl import URL

from collector.kubeclient import tls
from collector.kubeclient.kubeconfig import Entry

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class _Pem:
    content: bytes = field(repr=False)
    path: str | None


@dataclass(frozen=True)
class ServerSettings:
    """Two are equal if a connection that was made with one also serves the other."""

    url: str = field(default="", repr=False)
    verify: bool = True
    server_name: str | None = None
    authority: _Pem | None = None
    certificate: _Pem | None = None
    key: _Pem | None = None
    authorization: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of_entries(cls, cluster: Entry, user: Entry) -> Self:
        url = cluster["server"].strip().rstrip("/")
        if url.lower().startswith("http://"):
            return cls(url, authorization=_authorization(user))
        if not url.lower().startswith("https://"):
            raise ValueError("its server does not start with https:// or http://")
        return cls(
            url,
            # A template may quote the value, and "false" must not turn the check off.
            verify=str(cluster.get("insecure-skip-tls-verify")).lower() not in ("true", "yes", "on", "1"),
            server_name=cluster.get("tls-server-name"),
            authority=_pem(cluster, "certificate-authority"),
            certificate=_pem(user, "client-certificate"),
            key=_pem(user, "client-key"),
            authorization=_authorization(user),
        )

    @classmethod
    def of_pod(cls) -> Self:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
        if not port:
            raise LookupError("KUBERNETES_SERVICE_PORT is not set")
        if not (SERVICE_ACCOUNT / "token").exists():
            raise LookupError(f"{SERVICE_ACCOUNT} has no token, so set automountServiceAccountToken to true")
        server = f"https://{URL.build(host=host).host_subcomponent}:{port}"
        cluster = {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
        settings = cls.of_entries(cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")})
        if not settings.authorization:
            raise LookupError("its token is empty")
        return settings

    def tls_context(self, *, verify: bool, server_name: str | None = None) -> ssl.SSLContext:
        """Raises `ValueError` or `OSError`."""
        try:
            with _as_file(self.authority if verify else None) as authority:
                context = tls.client_context(authority, verify=verify, server_name=server_name)
        except ssl.SSLError:
            raise ValueError("its certificate-authority holds no valid PEM certificate") from None
        if self.certificate:
            _load_certificate(context, self.certificate, self.key)
        return context


def _load_certificate(context: ssl.SSLContext, certificate: _Pem, key: _Pem | None) -> None:
    """The empty password stops OpenSSL from prompting on the terminal."""
    with _as_file(certificate) as certificate_file, _as_file(key) as key_file:
        try:
            context.load_cert_chain(str(certificate_file), key_file, password="")
        except ssl.SSLError as error:
            problem = "its client-certificate and client-key are not a PEM certificate and its unencrypted key"
            raise ValueError(f"{problem} ({error.reason})" if error.reason else problem) from None


@contextmanager
def _as_file(pem: _Pem | None) -> Iterator[str | None]:
    """Python loads a key only from a file, and accepts more forms of a CA from one."""
    if pem is None or pem.path:
        yield pem.path if pem else None
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(pem.content)
        file.flush()
        yield file.name


def _pem(entry: Entry, name: str) -> _Pem | None:
    if data := entry.get(f"{name}-data"):
        try:
            return _Pem(base64.b64decode(data), None)
        except ValueError:
            raise ValueError(f"its {name}-data is not base64") from None
    return _Pem(_read(entry, name), entry[name]) if name in entry else None


def _read(entry: Entry, name: str) -> bytes:
    try:
        return Path(entry[name]).read_bytes()
    except OSError as error:
        # A key or a token is easily pasted in place of its path.
        path = "" if name in ("client-key", "tokenFile") else f" {entry[name]}"
        raise LookupError(f"cannot read its {name}{path} ({error.strerror})") from None


def _authorization(user: Entry) -> str | None:
    token = user.get("token") or ("tokenFile" in user and _read(user, "tokenFile").decode("utf-8-sig", "replace"))
    if token and (token := str(token).strip()):
        if not token.isprintable():
            raise ValueError("its token is not one line of text")
        return f"Bearer {token}"
    if "username" in user and "password" in user:
        return "Basic " + base64.b64encode(f"{user['username']}:{user['password']}".encode()).decode()
    return None
