"""Holds more incidents than fit in memory, for a table whose column widths depend on every row."""

import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO

import msgspec

from collector.incidents.model.bundle import Incident
from collector.query.folding import Fold, Folder, IncidentRow, Member, rows_of
from collector.query.grouping import IncidentState, state_of

_INCIDENTS = msgspec.json.Decoder(list[Incident])


class SpooledRows:
    """Add all incidents, newest first. The rows can then be read any number of times."""

    def __init__(self, file: IO[bytes], *, unfolded: bool, keep_brief: bool) -> None:
        self._file, self._unfolded, self._keep_brief = file, unfolded, keep_brief or unfolded
        self._page_sizes: list[int] = []
        self._folder = Folder()
        self.brief_waits = 0

    def __bool__(self) -> bool:
        return bool(self._page_sizes)

    def __iter__(self) -> Iterator[IncidentRow]:
        return map(IncidentRow, self._incidents()) if self._unfolded else rows_of(self._incidents(), self._folds)

    @property
    def group_sizes(self) -> list[int]:
        """Of the groups that take one row."""
        return [fold.count for fold in self._folds.values() if fold]

    @cached_property
    def _folds(self) -> dict[str, Fold | None]:
        return self._folder.finish()

    def add(self, incidents: Iterable[Incident]) -> None:
        if kept := list(filter(self._count, incidents)):
            self._page_sizes.append(self._file.write(zlib.compress(msgspec.json.encode(kept), 1)))

    def _count(self, incident: Incident) -> bool:
        """Returns whether the incident may get a row."""
        if not self._keep_brief and state_of(incident) is IncidentState.BRIEF:
            self.brief_waits += 1
            return False
        return self._unfolded or self._folder.add(Member.of(incident))

    def _incidents(self) -> Iterator[Incident]:
        self._file.seek(0)
        for size in self._page_sizes:
            yield from _INCIDENTS.decode(zlib.decompress(self._file.read(size)))
