"""Describes a row of folded incidents. A sentence with links comes as a list of its pieces."""

from collections.abc import Iterator, Sequence

from collector.query.folding import Fold, IncidentRow
from collector.query.patterns import WILDCARD, describe_reason, reason_of
from collector.reports import linking
from collector.reports.titles import in_namespace
from collector.util import humanize

_MAX_NAMES = 3


def workloads(fold: Fold) -> str:
    """The one workload as KIND/NAME, or how many a storm hit."""
    if fold.is_storm:
        return humanize.plural(len(fold.workloads), "workload" if any(fold.namespaces) else "node")
    ((_, workload),) = fold.workloads
    return workload.replace(WILDCARD, "*")


def subject(fold: Fold) -> str:
    namespaces = fold.namespaces
    if not fold.is_storm:
        return in_namespace(namespaces[0], workloads(fold))
    where = humanize.plural(len(namespaces), "namespace") if namespaces[1:] else namespaces[0]
    return f"{workloads(fold)} in {where}" if where else workloads(fold)


def nodes(fold: Fold) -> list[str]:
    """Names a few nodes with their counts, so that one failure on another node is noticed."""
    counts = [(node, count) for node, count in fold.nodes.most_common() if node]
    if len(counts) > _MAX_NAMES:
        return [f"On {len(counts):,} nodes."]
    names = [
        (
            linking.Link(node, linking.to_node(node, cluster=fold.failure.cluster)),
            f" ({count:,})" * (count < fold.count),
        )
        for node, count in counts
    ]
    return ["On ", *_and_list(names), "."] if names else []


def most_affected(fold: Fold) -> list[str]:
    named = [(_workload(fold, *key), f" ({count:,})") for key, count in fold.workloads.most_common(_MAX_NAMES)]
    return list(_and_list([*named, (f"{len(fold.workloads) - len(named):,} more",)]))


def _workload(fold: Fold, namespace: str, workload: str) -> str:
    name, cluster = in_namespace(namespace, workload).replace(WILDCARD, "*"), fold.failure.cluster
    if namespace:
        return linking.Link(name, linking.to_workload(namespace, workload.replace(WILDCARD, "*"), cluster=cluster))
    return linking.Link(name, linking.to_node(workload.partition("/")[2], cluster=cluster))


def _and_list(items: Sequence[Sequence[str]]) -> Iterator[str]:
    """Like `humanize.and_list`, for items in pieces. Joining them would lose the links."""
    for index, pieces in enumerate(items):
        yield from ("" if not index else " and " if index == len(items) - 1 else ", ", *pieces)


def reason(row: IncidentRow) -> str:
    """What the incidents of a fold share, besides their cause."""
    return describe_reason(reason_of(row.incident.cause, row.incident.summary)) if row.fold else ""
