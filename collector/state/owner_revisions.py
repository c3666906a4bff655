"""Reads a ReplicaSet's revision, and the tool that manages its Deployment, which copies its annotations to it."""

import msgspec

from collector.kube.decoding import Decoder, Unreadable

HELM, ARGO_CD = "helm", "argocd"
_MAX_DIGITS = 9


class OwnerRevision(msgspec.Struct, frozen=True, array_like=True, gc=False):
    revision: int | None
    managed_by: str | None
    desired_replicas: int | None = None  # Of the whole Deployment.


class _Annotations(msgspec.Struct):
    revision: str = msgspec.field(default="", name="deployment.kubernetes.io/revision")
    desired_replicas: str = msgspec.field(default="", name="deployment.kubernetes.io/desired-replicas")
    helm_release: str = msgspec.field(default="", name="meta.helm.sh/release-name")
    argo_cd_id: str = msgspec.field(default="", name="argocd.argoproj.io/tracking-id")


class _Metadata(msgspec.Struct):
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class _Object(msgspec.Struct):
    metadata: _Metadata


class _WatchEvent(msgspec.Struct):
    object: _Object


_WATCH_EVENT = Decoder(_WatchEvent)


def revision_in(line: bytes) -> OwnerRevision | None:
    try:
        annotations = _WATCH_EVENT.decode(line).object.metadata.annotations
    except Unreadable:
        return None
    revision, desired = _number(annotations.revision), _number(annotations.desired_replicas)
    manager = ARGO_CD if annotations.argo_cd_id else HELM if annotations.helm_release else None
    return OwnerRevision(revision, manager, desired) if revision or manager else None


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else None


def manager_by_labels(labels: dict[str, str]) -> str | None:
    """Argo CD renders charts too, so its own label outranks a chart's."""
    if "argocd.argoproj.io/instance" in labels:
        return ARGO_CD
    is_helm = "helm.sh/chart" in labels or "Helm" in (
        labels.get("app.kubernetes.io/managed-by"),
        labels.get("heritage"),
    )
    return HELM if is_helm else None
