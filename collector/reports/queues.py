"""The numbers of a job's queue, as rows of names and values."""

from collections.abc import Iterator

from collector.incidents.model.queue import Queue
from collector.placement import units
from collector.util import humanize


def numbers(queue: Queue) -> Iterator[tuple[str, object]]:
    yield "LocalQueue" if queue.system == "kueue" else "Queue", queue.name
    yield "ClusterQueue", queue.cluster_queue
    yield "Cohort", queue.cohort
    yield "Reason", queue.reason
    yield "Jobs ahead", None if queue.ahead is None else f"{queue.ahead:,}"
    present = "" if queue.members_present is None else f"{queue.members_present:,} of "
    yield "Pods", queue.members and f"{present}{queue.members:,}"
    yield "The whole job requests", units.show_all(queue.requests) or None
    for shortage in queue.shortages:
        resource = shortage.resource
        amounts = {"missing": shortage.missing, "used": shortage.used, "in the quota": shortage.quota}
        known = (f"{units.show(resource, amount)} {name}" for name, amount in amounts.items() if amount is not None)
        yield resource + (f" ({shortage.flavor})" if shortage.flavor else ""), ", ".join(known) or "not in the quota"
        for holder in shortage.holders:
            yield f"{units.show(resource, holder.amount)} {'borrowed' if holder.borrows else 'held'} by", str(holder)
        if shortage.holders_omitted:
            yield f"More {resource} held by", humanize.plural(shortage.holders_omitted, "other job")
    for check in queue.checks:
        yield f"Admission check {check.name}", check.state
