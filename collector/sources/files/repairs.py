"""Repairs the objects of a dump that a person has scrubbed or cut short."""

import hashlib
from typing import Any

from collector.kube.event import Event
from collector.kube.pod import Pod
from collector.kube.resources import Object
from collector.observations import UNNAMED
from collector.sources.files.kubectl_text.pod_names import is_placeholder


class ScrubbedUids:
    """Removes UIDs that stand for several pods, so that the pods are told apart by name."""

    def __init__(self) -> None:
        self._names: dict[str, int] = {}  # The hash of the first name that each pod's UID was seen with.

    def are_real(self, view: Object) -> bool:
        """Whether `remove` would leave the object as it is."""
        if isinstance(view, Event):
            subject = view.subject
            if subject.uid and not self._is_real(subject.uid, subject.name, is_pod=subject.kind == "Pod"):
                return False
        meta = view.metadata
        return not meta.uid or self._is_real(meta.uid, meta.name, is_pod=isinstance(view, Pod))

    def remove(self, kind: str, value: dict[str, Any]) -> None:
        if not isinstance(metadata := value.get("metadata"), dict):
            return
        if kind == "Event" and isinstance(subject := value.get("involvedObject") or value.get("regarding"), dict):
            self._remove(subject, is_pod=subject.get("kind") == "Pod")
        if not self._remove(metadata, is_pod=kind == "Pod"):
            return
        owners = metadata.get("ownerReferences")
        for owner in owners if isinstance(owners, list) else ():
            if isinstance(owner, dict):
                self._remove(owner, is_pod=False)
        if kind == "Pod" and is_placeholder(str(metadata.get("name"))):
            metadata["uid"] = f"text-{hashlib.sha256(ascii(value).encode()).hexdigest()[:16]}"

    def _remove(self, reference: dict[str, Any], *, is_pod: bool) -> bool:
        if not (uid := reference.get("uid")):
            return False
        if isinstance(uid, str) and self._is_real(uid, str(reference.get("name") or ""), is_pod=is_pod):
            return False
        del reference["uid"]
        return True

    def _is_real(self, uid: str, name: str, *, is_pod: bool) -> bool:
        return not is_placeholder(uid) and (not is_pod or self._names.setdefault(uid, hash(name)) == hash(name))


def name_cut_container(pod: dict[str, Any]) -> bool:
    """Returns whether YAML ended in a container's status, before its name. Without one it would be the sandbox's."""
    match pod:
        case {"status": {"containerStatuses": [*_, dict(last)]}} if "name" not in last:
            spec = pod.get("spec")
            containers = spec.get("containers") if isinstance(spec, dict) else None
            specs = [found for found in containers if isinstance(found, dict)] if isinstance(containers, list) else []
            fitting = (
                specs if len(specs) == 1 else [found for found in specs if found.get("image") == last.get("image")]
            )
            last["name"] = fitting[0].get("name", UNNAMED) if len(fitting) == 1 else UNNAMED
            if len(fitting) != 1 and specs:
                del pod["spec"]["containers"]  # Any of their limits may be the wrong one.
            return True
    return False
