"""A mapping from keys to sets, which drops a key when its set becomes empty."""

from collections.abc import Hashable, Iterable, Set
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
_EMPTY: Set[str] = frozenset()


class SetIndex(Generic[K]):
    def __init__(self) -> None:
        # Up to some dozens of members, a dict takes less than half the memory of a set.
        self._members: dict[K, dict[str, None]] = {}

    def __getitem__(self, key: K) -> Set[str]:
        return members.keys() if (members := self._members.get(key)) else _EMPTY

    def __len__(self) -> int:
        return len(self._members)

    def values(self) -> Iterable[Set[str]]:
        return map(dict.keys, self._members.values())

    def add(self, key: K, member: str) -> None:
        self._members.setdefault(key, {})[member] = None

    def discard(self, key: K, member: str) -> None:
        if members := self._members.get(key):
            members.pop(member, None)
            if not members:
                del self._members[key]
