"""Counts who evicted the pods of each group of incidents, because a report shows only one example of a group."""

from collections import Counter, defaultdict

from collector.incidents.model.bundle import Bundle
from collector.incidents.model.causes import Cause
from collector.query.grouping import GroupKey, group_key_of
from collector.util import humanize

_MAX_NAMED = 5
_UNKNOWN = "an unknown client"


class EvictorCounts:
    def __init__(self) -> None:
        self._counts: defaultdict[GroupKey, Counter[str]] = defaultdict(Counter)

    def add(self, bundle: Bundle) -> None:
        if bundle.cause is Cause.API_EVICTION:
            self._counts[group_key_of(bundle)][str(bundle.evictor or _UNKNOWN)] += 1

    def phrase(self, example: Bundle, count: int) -> str:
        """Follows "evicted by" for a finding of `count` incidents. Empty if nobody is named."""
        if count == 1:
            return str(example.evictor or "")
        counts = self._counts.get(group_key_of(example), Counter())
        if counts.keys() <= {_UNKNOWN}:
            return ""
        named = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_MAX_NAMED]
        if rest := counts.total() - sum(pods for _, pods in named):
            named.append(("others", rest))
        return humanize.and_list([f"{who} ({humanize.plural(pods, 'pod')})" for who, pods in named])
