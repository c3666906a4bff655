"""Which team a workload belongs to."""

import re
from collections.abc import Sequence

from collector.kube.selectors import Labels, Requirement

DEFAULT_TEAM_LABEL = "team"
# The store indexes an incident's team as a label with this key, which neither Kubernetes nor a selector accepts.
TEAM_KEY = "inquest:team"
_LABEL_KEY = re.compile(r"(?:[a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,62}")


def team_of(label: str, namespace: str, workload_labels: Labels, namespace_labels: Labels) -> str:
    return workload_labels.get(label) or namespace_labels.get(label) or namespace


def in_teams(teams: Sequence[str]) -> tuple[Requirement, ...]:
    """The selector that finds the incidents of any of the teams in the store."""
    return (Requirement(TEAM_KEY, "In", tuple(teams)),) if teams else ()


def check_team_label(label: str) -> str:
    if not _LABEL_KEY.fullmatch(label):
        raise ValueError(f"team_label is {label[:80]!r}; give the key of a label, such as team or example.com/owner")
    return label
