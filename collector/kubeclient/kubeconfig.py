"""Finds the kubeconfig files, and takes one context's cluster and user from them by kubectl's rules."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from collector.util.errors import InquestError

Entry = dict[str, Any]

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class CredentialsError(InquestError):
    pass


class _Loader(yaml.SafeLoader):
    """Leaves timestamps as text, so that saving a file does not change their format."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass(frozen=True)
class Context:
    """The entries have absolute paths and no empty fields."""

    name: str
    namespace: str | None
    other_namespaces: tuple[str, ...]  # Those of the other contexts of this cluster.
    cluster_name: str
    cluster: Entry
    user_name: str
    user: Entry
    user_file: Path | None


def find_files(explicit: str | None, context: str | None) -> list[Path]:
    """Returns the files to read, in kubectl's order. A pod that has only its service account has none."""
    configured = explicit or os.environ.get("KUBECONFIG")
    paths = [Path(path).expanduser() for path in (configured or "~/.kube/config").split(os.pathsep) if path]
    with suppress(OSError):
        if found := [path for path in paths if path.exists()]:
            return found
    if not configured and not context and is_in_pod():
        return []
    where = os.pathsep.join(map(str, paths))
    raise CredentialsError(f"no kubeconfig at {where}; pass --kubeconfig or set KUBECONFIG, or try `inquest demo`")


def is_in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def read_context(paths: Sequence[Path], name: str | None) -> Context:
    """The first file that has a name or a current context wins. A malformed file may raise any exception."""
    files = {path: _read(path) for path in paths}
    contexts, clusters, users = (_by_name(files, kind) for kind in ("context", "cluster", "user"))
    name = name or next((str(file["current-context"]) for file in files.values() if file.get("current-context")), None)
    if name is None or name not in contexts:
        problem = f"it has no context {name!r}" if name else "it has no current context"
        raise LookupError(f"{problem}, so pass --context (available: {', '.join(list(contexts)[:10]) or 'none'})")
    context = contexts[name][0]
    cluster_name, user_name = str(context.get("cluster", "")), str(context.get("user", ""))
    if "server" not in (cluster := clusters[cluster_name][0] if cluster_name in clusters else {}):
        raise LookupError(f"it has no server for the cluster {cluster_name!r}")
    user, user_file = users.get(user_name, ({}, None))
    # The kubelets ignore impersonation, so Inquest would read with more rights than intended.
    if "as" in user:
        fix = "use the impersonated user's own credentials"
        raise LookupError(f"its user impersonates another user (`as`), which is not supported; {fix}")
    siblings = (other for other, _ in contexts.values() if other.get("cluster") == context["cluster"])
    others = tuple(str(other["namespace"]) for other in siblings if "namespace" in other)
    namespace = str(context["namespace"]) if "namespace" in context else None
    return Context(name, namespace, others, cluster_name, cluster, user_name, user, user_file)


def save_auth_provider(path: Path, user_name: str, changes: Mapping[str, str]) -> None:
    """Takes kubectl's lock, and replaces the file in one step, so that no reader sees half of the file."""
    lock, target = path.with_name(f"{path.name}.lock"), path.resolve()
    lock.touch(exist_ok=False)
    try:
        content = _read(target)
        entry = next(entry for entry in content["users"] if str(entry["name"]) == user_name)
        entry["user"]["auth-provider"]["config"].update(changes)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_text(yaml.safe_dump(content, sort_keys=False))
            shutil.copymode(target, draft)
            os.chown(draft, target.stat().st_uid, -1)  # Under sudo, the file must stay its owner's.
            draft.replace(target)
    finally:
        lock.unlink()


def _read(path: Path) -> Entry:
    with path.open("rb") as file:
        return yaml.load(file, _Loader) or {}


def _by_name(files: Mapping[Path, Entry], kind: str) -> dict[str, tuple[Entry, Path]]:
    found: dict[str, tuple[Entry, Path]] = {}
    for path, file in files.items():
        for item in file.get(f"{kind}s") or ():
            found.setdefault(str(item["name"]), (_resolved(item.get(kind) or {}, path.absolute().parent), path))
    return found


def _resolved(entry: Entry, folder: Path) -> Entry:
    """A relative path starts at the folder of the file that holds the entry. Its `..` follows no symbolic link."""
    entry = {key: value for key, value in entry.items() if value}
    entry |= {key: os.path.normpath(folder / entry[key]) for key in _PATH_FIELDS if key in entry}
    if os.sep in (command := str(entry.get("exec", {}).get("command", ""))):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
