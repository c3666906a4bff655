"""Reads the API server's address, its CA and the static credentials, from a kubeconfig's entries or from the pod."""

import base64
import os
import ssl
import tempfile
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
        url = cluster["server"].rstrip("/")
        if not url.startswith("https"):
            return cls(url, authorization=_authorization(user))
        return cls(
            url,
            verify=not cluster.get("insecure-skip-tls-verify"),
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
        server = f"https://{URL.build(host=host).host_subcomponent}:{port}"
        cluster = {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
        settings = cls.of_entries(cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")})
        if not settings.authorization:
            raise LookupError("its token is empty")
        return settings

    def tls_context(self, *, verify: bool, server_name: str | None = None) -> ssl.SSLContext:
        # OpenSSL skips the comments of a file, but Python refuses text that is not ASCII.
        authority = self.authority.content.decode("ascii", "ignore") if self.authority else None
        if verify and authority == "":
            raise LookupError("its certificate-authority is empty")
        context = tls.client_context(ca_data=authority, verify=verify, server_name=server_name)
        if self.certificate:
            _load_certificate(context, self.certificate, self.key or self.certificate)
        return context


def _load_certificate(context: ssl.SSLContext, certificate: _Pem, key: _Pem) -> None:
    """Python loads a key only from a file. The empty password stops OpenSSL from prompting on the terminal."""
    if certificate.path and key.path:
        context.load_cert_chain(certificate.path, key.path, password="")
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate.content + b"\n" + key.content)
        file.flush()
        context.load_cert_chain(file.name, password="")


def _pem(entry: Entry, name: str) -> _Pem | None:
    if data := entry.get(f"{name}-data"):
        return _Pem(base64.b64decode(data), None)
    return _Pem(Path(path).read_bytes(), path) if (path := entry.get(name)) else None


def _authorization(user: Entry) -> str | None:
    token = user.get("token") or ("tokenFile" in user and Path(user["tokenFile"]).read_text())
    if token and (token := str(token).strip()):
        return f"Bearer {token}"
    if "username" in user and "password" in user:
        return "Basic " + base64.b64encode(f"{user['username']}:{user['password']}".encode()).decode()
    return None
