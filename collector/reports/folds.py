"""Describes a row of folded incidents."""

from collector.query.folding import Fold, IncidentRow
from collector.query.patterns import WILDCARD, describe_reason, reason_of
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


def nodes(fold: Fold) -> str:
    """Names a few nodes with their counts, so that one failure on another node is noticed."""
    counts = [(node, count) for node, count in fold.nodes.most_common() if node]
    if len(counts) > _MAX_NAMES:
        return f"On {len(counts):,} nodes."
    names = [f"{node} ({count:,})" if count < fold.count else node for node, count in counts]
    return f"On {humanize.and_list(names)}." if names else ""


def most_affected(fold: Fold) -> str:
    largest = fold.workloads.most_common(_MAX_NAMES)
    named = [f"{in_namespace(*workload).replace(WILDCARD, '*')} ({count:,})" for workload, count in largest]
    return humanize.and_list([*named, f"{len(fold.workloads) - len(named):,} more"])


def reason(row: IncidentRow) -> str:
    """What the incidents of a fold share, besides their cause."""
    return describe_reason(reason_of(row.incident.cause, row.incident.summary)) if row.fold else ""
