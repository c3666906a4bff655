"""Reads a page of rows. It folds a bounded batch of incidents, so its time does not depend on how many match."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from itertools import islice
from typing import Any

from sqlalchemy import case

from collector.query.filters import PageCursor
from collector.query.folding import Failure, Fold, Folder, Member
from collector.query.grouping import IncidentState, workload_pattern
from collector.query.patterns import CAUSES_WITH_REASONS, reason_of
from collector.store.db import tables
from collector.store.db.search import Search
from collector.store.incidents import listing

# A batch grows until it fills a page and covers an hour, so that it reaches the start of a storm and what came before.
_BATCH_SIZE, _MAX_BATCH_SIZE, _BATCH_PERIOD = 2500, 25_000, timedelta(hours=1)
_incidents = tables.incidents.c
_COLUMNS = (
    *(_incidents[name] for name in ("cluster", "cause", "state", "namespace", "node")),
    *(_incidents[name] for name in ("workload_kind", "workload_name", "pod")),
    case((_incidents.cause.in_(map(str, CAUSES_WITH_REASONS)), _incidents.text)).label("text"),
)


class Folding(StrEnum):
    STORMS = "storms"
    WORKLOADS = "workloads"
    NONE = "none"


@dataclass(frozen=True)
class PagePosition:
    """A page of the batch that follows a cursor."""

    after: PageCursor | None = None
    number: int = 0

    @property
    def next_page(self) -> "PagePosition":
        return PagePosition(self.after, self.number + 1)


FIRST_PAGE = PagePosition()


@dataclass(frozen=True)
class FoldedPage:
    folds: dict[str, Fold | None]  # By the id of each row's incident.
    older: PagePosition | None


async def read_page(search: Search, folding: Folding, limit: int, position: PagePosition) -> FoldedPage:
    if folding is Folding.NONE:
        return await _read_unfolded(search, limit, position)
    folder = Folder() if folding is Folding.STORMS else Folder(storms=False, min_size=2)
    rest = await _fold_batch(search, folder, position.after, limit)
    folds, start = folder.finish(), position.number * limit
    older = position.next_page if len(folds) > start + limit else PagePosition(rest) if rest else None
    return FoldedPage(dict(islice(folds.items(), start, start + limit)), older)


async def _read_unfolded(search: Search, limit: int, position: PagePosition) -> FoldedPage:
    end = min(position.number * limit, _MAX_BATCH_SIZE) + limit
    rows = await listing.newest(search, end + 1, position.after)
    older = None
    if len(rows) > end:  # A new batch keeps the offset small.
        older = position.next_page if end < _BATCH_SIZE else PagePosition(PageCursor(*rows[end - 1]))
    return FoldedPage(dict.fromkeys(row.id for row in rows[end - limit : end]), older)


async def _fold_batch(search: Search, folder: Folder, after: PageCursor | None, min_rows: int) -> PageCursor | None:
    """Adds one batch to the folder, and returns the cursor of the next batch."""
    count, newest = 0, None
    while rows := await listing.newest(search, _BATCH_SIZE, after, columns=_COLUMNS):
        count, newest, end = count + len(rows), newest or rows[0][0], _in_whole_seconds(rows)
        for row in rows[:end]:
            folder.add(_member(row))
        if len(rows) < _BATCH_SIZE:
            break
        after = PageCursor(*rows[end - 1][:2])
        if count >= _MAX_BATCH_SIZE or (newest - after.first_seen > _BATCH_PERIOD and folder.count_rows() >= min_rows):
            return after
    return None


def _in_whole_seconds(rows: Sequence[Any]) -> int:
    """How many rows to take now. A filter can tell two batches apart only if they share no second."""
    if len(rows) < _BATCH_SIZE:
        return len(rows)
    second = rows[-1][0].replace(microsecond=0)
    return next(index for index, row in enumerate(rows) if row[0].replace(microsecond=0) == second) or len(rows)


def _member(row: Any) -> Member:
    began, incident_id, cluster, cause, state, namespace, node, kind, name, pod, text = row
    failure = Failure(cluster, cause, reason_of(cause, _summary_in(text)) if text else "")
    workload = namespace, workload_pattern(namespace, node, kind, name or pod)
    return Member((began, incident_id), failure, workload, node, state == IncidentState.OPEN)


def _summary_in(text: str) -> str:
    """The search text has a line for each name, for the cause and for the images. Then comes the first sentence."""
    head, stop, _ = f"{text}\n".partition(".\n")
    return head.rstrip("\n").rpartition("\n")[2] + stop[:1]
