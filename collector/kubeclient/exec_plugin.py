"""Runs a kubeconfig's credential plugin, and keeps the credential until it expires or is rejected."""

import asyncio
import base64
import json
import os
import signal
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, TextIO

import msgspec

from collector.kubeclient.kubeconfig import Context, CredentialsError, Entry
from collector.redaction.redactor import Redactor
from collector.util import clock
from collector.util.errors import error_text

_TIMEOUT = 60
# A person may have to sign in with a browser.
_TERMINAL_TIMEOUT = 300
# A credential must not expire on its way to the server.
_EXPIRY_MARGIN = timedelta(seconds=10)
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"
_FIX = "check that `kubectl version` can sign in"


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct):
    status: _Status


class ExecPlugin:
    def __init__(self) -> None:
        self._status: _Status | None = None
        self._issued_for: tuple[Entry, Entry] | None = None

    @property
    def is_expired(self) -> bool:
        expiry = self._status and self._status.expiration_timestamp
        return bool(expiry and expiry <= clock.now() + _EXPIRY_MARGIN)

    def forget(self) -> None:
        self._status = None

    async def user(self, context: Context) -> Entry:
        """Returns the credential as a kubeconfig's user."""
        entries = context.user["exec"], context.cluster
        if (status := self._status) is None or self.is_expired or self._issued_for != entries:
            status = self._status = await _credential(*entries)
            self._issued_for = entries
        pair = {"client-certificate-data": status.client_certificate_data, "client-key-data": status.client_key_data}
        user = {key: base64.b64encode(pem.encode()).decode() for key, pem in pair.items() if pem}
        return user | ({"token": status.token} if status.token else {})


async def _credential(plugin: Entry, cluster: Entry) -> _Status:
    name, mode = f"the kubeconfig's credential plugin {plugin['command']}", plugin.get("interactiveMode")
    is_interactive = mode != "Never" and _is_terminal(sys.stdin) and _is_terminal(sys.stderr)
    if mode == "Always" and not is_interactive:
        raise CredentialsError(f"{name} needs a terminal (interactiveMode: Always); run Inquest in a terminal")
    spec: Entry = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    env = os.environ | {item["name"]: str(item.get("value") or "") for item in plugin.get("env") or ()}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(
        {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    )
    output = await run_command(name, plugin, env, is_interactive=is_interactive)
    with suppress(ValueError):
        status = msgspec.json.decode(output, type=_ExecCredential).status
        if status.token or (status.client_certificate_data and status.client_key_data):
            return status
    raise CredentialsError(f"{name} printed no ExecCredential with a token, or with a certificate and its key; {_FIX}")


async def run_command(name: str, plugin: Entry, env: dict[str, str], *, is_interactive: bool) -> bytes:
    """On a terminal the plugin shows its prompts, and must stay in the foreground process group to read answers."""
    has_terminal = _is_terminal(sys.stderr)
    try:
        process = await asyncio.create_subprocess_exec(
            *map(str, (plugin["command"], *(plugin.get("args") or ()))),
            env=env,
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if has_terminal else asyncio.subprocess.PIPE,
            start_new_session=not has_terminal,
        )
    except OSError as error:
        fix = error_text(Exception(plugin.get("installHint") or "install the plugin, or add its folder to PATH"))
        raise CredentialsError(f"cannot run {name}: {error.strerror}; {fix}") from None
    seconds = _TERMINAL_TIMEOUT if has_terminal else _TIMEOUT
    try:
        output, errors = await asyncio.wait_for(process.communicate(), seconds)
    except (TimeoutError, asyncio.CancelledError) as error:
        with suppress(ProcessLookupError, TimeoutError):
            (os.kill if has_terminal else os.killpg)(process.pid, signal.SIGKILL)
            await asyncio.wait_for(process.wait(), 1)  # A child that is left can hold the pipes open.
        if isinstance(error, TimeoutError):
            raise CredentialsError(f"{name} did not respond within {seconds} s; {_FIX}") from None
        raise
    if process.returncode:
        said = f" ({error_text(Exception(Redactor().text(errors.decode(errors='replace'))))})" if errors else ""
        raise CredentialsError(f"{name} exited with code {process.returncode}{said}; {_FIX}")
    return output


def _cluster_info(cluster: Entry) -> Entry:
    info = {key: cluster[key] for key in _CLUSTER_FIELDS if key in cluster}
    if path := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", base64.b64encode(Path(path).read_bytes()).decode())
    extensions = {item["name"]: item.get("extension") for item in cluster.get("extensions", ())}
    return info | {"config": extensions.get(_CLUSTER_EXTENSION)}


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()
