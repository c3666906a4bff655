"""Extracts the fields that define a version of a workload, in the same way from a pod and from a manifest."""

import hashlib
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from collector.kube import requests
from collector.kube.decoding import Decoder
from collector.kube.meta import View
from collector.kube.pod import Resources
from collector.placement import units
from collector.redaction.patterns import SECRET_NAME
from collector.redaction.redactor import Redactor
from collector.util import humanize

Role = Literal["main", "sidecar", "init"]

_MAX_COMMAND_LENGTH = 300
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
# Well-known injected containers. Used only for a pod that has no managedFields.
_INJECTED = re.compile(r"istio-(?:proxy|init|validation)|linkerd-(?:proxy|init)|vault-agent(?:-init)?|daprd|kuma-.+")


class ContainerTemplate(msgspec.Struct, kw_only=True, frozen=True):
    name: str
    role: Role
    image: str
    command: str  # With its arguments, redacted and truncated.
    command_digest: str
    # A digest or number in place of each value. None if the value is unknown, as in a recording.
    env: dict[str, str | None]
    requests: dict[str, int]
    limits: dict[str, int]
    injected: bool = False  # Added by a webhook, so the manifest does not have it.


class Template(msgspec.Struct, frozen=True):
    containers: tuple[ContainerTemplate, ...]
    settings: dict[str, str] = {}  # The ConfigMaps and Secrets that the pod refers to, and its checksum annotations.

    def container(self, name: str) -> ContainerTemplate | None:
        return next((container for container in self.containers if container.name == name), None)

    @property
    def has_env_values(self) -> bool:
        return any(any(container.env.values()) for container in self.containers)

    def without_env_values(self) -> "Template":
        return self.with_env(lambda _: None)

    def with_env_of(self, other: "Template") -> "Template":
        envs = {container.name: container.env for container in other.containers}
        return replace(self, containers=tuple(replace(own, env=envs.get(own.name, own.env)) for own in self.containers))

    def with_env(self, change: Callable[[str], str | None]) -> "Template":
        changed = (
            replace(container, env={name: value and change(value) for name, value in container.env.items()})
            for container in self.containers
        )
        return replace(self, containers=tuple(changed))


class _EnvVar(View):
    name: str = ""
    value: str | None = None
    value_from: dict[str, Any] | None = None


class _Container(View):
    name: str = ""
    image: str = ""
    command: tuple[str | int | float | bool, ...] = ()
    args: tuple[str | int | float | bool, ...] = ()
    env: tuple[_EnvVar, ...] = ()
    env_from: tuple[dict[str, Any], ...] = ()
    resources: Resources | None = None
    restart_policy: str = ""


class _VolumeSource(View):
    name: str = ""
    secret_name: str = ""


class _Volume(View):
    name: str = ""
    config_map: _VolumeSource | None = None
    secret: _VolumeSource | None = None


class _PodSpec(View):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class _Skipped(msgspec.Struct):
    pass


class _ManagedSpec(msgspec.Struct):
    containers: dict[str, _Skipped] = msgspec.field(default_factory=dict, name="f:containers")
    init_containers: dict[str, _Skipped] = msgspec.field(default_factory=dict, name="f:initContainers")


class _FieldsV1(msgspec.Struct):
    spec: _ManagedSpec | None = msgspec.field(default=None, name="f:spec")


class _ManagedFieldsEntry(View):
    fields_v1: _FieldsV1 | None = None


class _Metadata(View):
    annotations: dict[str, Any] = {}
    managed_fields: tuple[_ManagedFieldsEntry, ...] = ()


class _Pod(View):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)


class _WatchEvent(View):
    object: _Pod


_WATCH_EVENT = Decoder(_WatchEvent)


def of_watch_line(line: bytes, redactor: Redactor) -> Template:
    """The environment values of the result are plain digests. Hash them with a key before storing them."""
    pod = _WATCH_EVENT.decode(line).object
    spec, owners = pod.spec, [entry.fields_v1.spec for entry in pod.metadata.managed_fields if entry.fields_v1]
    # The API server assigns field managers before webhooks run, so an injected container has no manager.
    managed = {key for owner in owners if owner for key in (*owner.containers, *owner.init_containers)}
    has_values = any(
        variable.value for container in spec.containers + spec.init_containers for variable in container.env
    )

    def read(container: _Container, role: Role) -> ContainerTemplate:
        command = redactor.manifest({"args": [*container.command, *container.args]})["args"]
        resources, name = container.resources or Resources(), container.name
        return ContainerTemplate(
            name=name,
            role=role,
            image=redactor.for_sentences.text(container.image),
            command=humanize.truncate(shlex.join(command), _MAX_COMMAND_LENGTH),
            command_digest=_digest(command)[:16],
            env={variable.name: _env_digest(variable, has_values=has_values) for variable in container.env},
            requests=requests.amounts(resources.limits | resources.requests),
            limits={name: amount for name, amount in requests.amounts(resources.limits).items() if amount},
            injected=f'k:{{"name":"{name}"}}' not in managed if managed else bool(_INJECTED.fullmatch(name)),
        )

    mains = [read(container, "main") for container in spec.containers]
    inits = [read(init, "sidecar" if init.restart_policy == "Always" else "init") for init in spec.init_containers]
    return Template((*mains, *inits), dict(_settings(pod)))


def of_manifest(manifest: Mapping[str, Any], redactor: Redactor) -> Template:
    """`manifest` is a Pod, or the pod template of a workload."""
    template = of_watch_line(msgspec.json.encode({"object": manifest}), redactor)
    return replace(template, containers=tuple(replace(container, injected=False) for container in template.containers))


def comparable(template: Template, other: Template) -> Template:
    """Drops the environment values that were hashed with a different key than in `other`. They would all differ."""
    keys = {value.partition(":")[0] for container in other.containers for value in container.env.values() if value}
    return template.with_env(lambda value: value if value.partition(":")[0] in keys else None)


def differences(old: Template, new: Template, *, with_resources: bool = True) -> list[str]:
    """Names the environment variables that changed, but never their values."""
    before, after = ({container.name: container for container in template.containers} for template in (old, new))
    changes = [f"container {name} removed" for name in before if name not in after and not before[name].injected]
    for name, container in after.items():
        if name in before:
            changes += (f"{name}: {change}" for change in _container_changes(before[name], container, with_resources))
        elif not container.injected:
            changes.append(f"container {name} added")
    return changes + list(_mapping_changes(old.settings, new.settings, ""))


def _container_changes(old: ContainerTemplate, new: ContainerTemplate, with_resources: bool) -> Iterator[str]:
    if old.image != new.image:
        yield f"image from {old.image} to {new.image}"
    if old.command_digest != new.command_digest:
        yield "command or arguments changed"
    yield from _mapping_changes(old.env, new.env, "variable ")
    for kind, before, after in (("request", old.requests, new.requests), ("limit", old.limits, new.limits)):
        for name in sorted({*before, *after}) if with_resources else ():
            if before.get(name) != after.get(name):
                was, now = (units.show(name, side[name]) if name in side else "none" for side in (before, after))
                yield f"{name} {kind} from {was} to {now}"


def _mapping_changes(old: Mapping[str, str | None], new: Mapping[str, str | None], prefix: str) -> Iterator[str]:
    for name in sorted({*old, *new}):
        if name not in old or name not in new:
            yield f"{prefix}{name} {'added' if name in new else 'removed'}"
        elif old[name] and new[name] and old[name] != new[name]:
            yield f"{prefix}{name} changed"


def _env_digest(variable: _EnvVar, *, has_values: bool) -> str | None:
    if variable.value_from:
        return _digest([variable.name, {kind: _reference(source) for kind, source in variable.value_from.items()}])
    # A pod omits an empty value, and a recording omits all values. Only `has_values` tells the two apart.
    return _digest([variable.name, variable.value or ""]) if has_values else None


def _reference(source: Any) -> list[Any]:
    """Leaves out the fields that the API server defaults, so that a manifest and its pod give the same result."""
    return [source.get(key) for key in ("name", "key", "fieldPath", "resource")] if isinstance(source, dict) else []


def _settings(pod: _Pod) -> Iterator[tuple[str, str]]:
    for name, value in sorted(pod.metadata.annotations.items()):
        if "checksum" in name.lower():
            # A recording masks an annotation whose name suggests a secret, so such a value is never compared.
            yield f"annotation {name}", "" if SECRET_NAME.search(name) else _digest(str(value))[:8]
    for volume in pod.spec.volumes:
        if source := volume.config_map or volume.secret:
            yield f"volume {volume.name}", source.name or source.secret_name
    for container in pod.spec.containers + pod.spec.init_containers:
        if container.env_from:
            sources = [list(map(_reference, entry.values())) for entry in container.env_from]
            yield f"envFrom of {container.name}", _digest(sources)[:8]


def _digest(value: object) -> str:
    return hashlib.sha256(_encode_sorted(value)).hexdigest()
