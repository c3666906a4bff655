"""The stored history of a workload's pod templates, and how each fared. It comes from pod statuses, not from samples.

Adding the same sighting again changes nothing.
"""

from collections.abc import Callable
from datetime import datetime

import msgspec
from msgspec.structs import replace

from collector.incidents.evidence.stored_usage import ContainerFailures, TimeSpan, VersionChange
from collector.usage.envelopes.pod_time import PodTime
from collector.usage.envelopes.template import Template, comparable, differences

HASH_LABELS = ("pod-template-hash", "controller-revision-hash", "rollouts-pod-template-hash")
# How often pods that keep running are stored. After a crash, a history lacks up to this much of the time that they ran.
SIGHTING_SECONDS = 1800
_MAX_VERSIONS, _MAX_HASHES, _MAX_COMPLETIONS, _MAX_CHANGES = 6, 12, 3, 20


class DeployedVersion(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The pods with one template. Rollouts that change nothing in `Template`, such as restarts, are one version."""

    template: Template
    first_pod_at: datetime
    seen_until: datetime
    owners: dict[str, str] = {}  # The UID of the pods' controller, by the hash that it labels them with.
    longest_run: TimeSpan | None = None  # In which no container of the pod restarted.
    completions: list[datetime] = []  # When the latest pods succeeded.
    failures: dict[str, ContainerFailures] = {}  # By container.
    pod_time: PodTime | None = None

    def add(self, other: "DeployedVersion") -> None:
        self.first_pod_at = min(self.first_pod_at, other.first_pod_at)
        self.seen_until = max(self.seen_until, other.seen_until)
        self.owners = dict(list((self.owners | other.owners).items())[-_MAX_HASHES:])
        runs = filter(None, (self.longest_run, other.longest_run))
        self.longest_run = max(runs, key=lambda run: (run.last - run.first, run.last), default=None)
        self.completions = sorted({*self.completions, *other.completions})[-_MAX_COMPLETIONS:]
        for name, failures in other.failures.items():
            self.failures[name] = failures.joined(self.failures.get(name, ContainerFailures()))
        if other.pod_time:
            self.pod_time = self.pod_time or PodTime()
            self.pod_time.add(other.pod_time)


class VersionHistory(msgspec.Struct, omit_defaults=True):
    versions: list[DeployedVersion] = []  # The one that was seen last is last.

    def add(self, seen: DeployedVersion, keyed_hash: Callable[[str], str]) -> None:
        template = seen.template.with_env(keyed_hash)
        if (version := self._find(seen, template)) is None:
            version = DeployedVersion(template=template, first_pod_at=seen.first_pod_at, seen_until=seen.seen_until)
            self.versions.append(version)
        version.add(seen)
        self.versions.sort(key=lambda version: (version.seen_until, version.first_pod_at))
        del self.versions[:-_MAX_VERSIONS]

    def change_before(self, pod: DeployedVersion, keyed_hash: Callable[[str], str]) -> VersionChange | None:
        """`pod` is the sighting of one pod."""
        if (own := self._find(pod, pod.template.with_env(keyed_hash))) is None:
            return None
        at = own.first_pod_at
        earlier = [version for version in self.versions if version.first_pod_at < at]
        replaced_at = min((other.first_pod_at for other in self.versions if other.first_pod_at > at), default=None)
        # A pod that is younger than a later version comes from a rollback, not from its version's rollout.
        if not earlier or (replaced_at and replaced_at < pod.first_pod_at):
            return None
        previous = max(earlier, key=lambda version: (min(version.seen_until, at), version.first_pod_at))
        run = previous.longest_run
        return VersionChange(
            at=at,
            changes=_changes_by_container(comparable(previous.template, own.template), own.template),
            failures=own.failures,
            was_rolled_out_again=len(own.owners) > 1,
            replaced_at=replaced_at,
            previous_failures=previous.failures,
            # Only until the rollout, so that the figure does not depend on when it is read.
            previous_ran_seconds=max(0, int((min(run.last, at) - run.first).total_seconds())) if run else 0,
            previous_completions=len(previous.completions),
            previous_seen_until=min(previous.seen_until, at),
            previous_owners=sorted(set(previous.owners.values())),
        )

    def _find(self, seen: DeployedVersion, template: Template) -> DeployedVersion | None:
        """The hash decides first: a pod that a webhook edited, or that was resized in place, is no new version."""
        by_hash = (version for version in self.versions if version.owners.keys() & seen.owners.keys())
        by_template = (
            version
            for version in reversed(self.versions)
            if not differences(comparable(version.template, template), template)
        )
        return next(by_hash, None) or next(by_template, None)


def without_injected(template: Template) -> Template:
    """No rollback changes a container that a webhook adds."""
    return replace(template, containers=tuple(own for own in template.containers if not own.injected))


def _changes_by_container(old: Template, new: Template) -> dict[str, list[str]]:
    """A new request, or a change to another container, does not make a container need more memory."""

    def only(template: Template, name: str) -> Template:
        own = template.container(name)
        return replace(template, containers=(replace(own, requests={}),) if own else ())

    all_changes = differences(old, new)
    by_container = {own.name: differences(only(old, own.name), only(new, own.name)) for own in new.containers}
    return {name: list(dict.fromkeys(own + all_changes))[:_MAX_CHANGES] for name, own in by_container.items() if own}
