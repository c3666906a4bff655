"""The `page` parameter of the pages that list incidents.

It has the position of this page, after the positions of the last pages of the newer batches. So the way back shows the
same rows as the way forward.
"""

from dataclasses import dataclass

from collector.query.filters import BadFilter, PageCursor
from collector.store.incidents.folded import FIRST_PAGE, PagePosition
from collector.web.parameters import QueryParameters, parse_number

_MAX_BATCHES = 20  # Keeps the URL short. Further back, only the first page has a link.


@dataclass(frozen=True)
class Paging:
    position: PagePosition
    newer_batches: tuple[PagePosition, ...] = ()

    @classmethod
    def of(cls, query: QueryParameters) -> "Paging":
        *newer, position = map(_parse, query.given["page"]) if "page" in query.given else [PagePosition(query.cursor())]
        return cls(position, tuple(newer))

    @property
    def is_first(self) -> bool:
        return self.position == FIRST_PAGE

    @property
    def newer(self) -> "Paging | None":
        if self.position.number:
            return Paging(PagePosition(self.position.after, self.position.number - 1), self.newer_batches)
        return Paging(self.newer_batches[-1], self.newer_batches[:-1]) if self.newer_batches else None

    def older(self, position: PagePosition) -> "Paging":
        batches = self.newer_batches if position.number else (*self.newer_batches, self.position)
        return Paging(position, batches[-_MAX_BATCHES:])

    def values(self) -> list[str]:
        positions = () if self.is_first else (*self.newer_batches, self.position)
        return [f"{position.number + 1}{f'.{position.after}' if position.after else ''}" for position in positions]


def _parse(text: str) -> PagePosition:
    digits, _, cursor = text.partition(".")
    if not (number := parse_number(digits)) or number > 10_000:
        raise BadFilter(f"page is {text[:80]!r}; leave it out to get the first page")
    return PagePosition(PageCursor.parse(cursor) if cursor else None, number - 1)
