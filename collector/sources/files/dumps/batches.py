"""Decodes many items of a large JSON List straight into views, without building a dict of each.

Whatever is unusual is left to the reader of single items, which repairs or reports it.
"""

import json
import re
from functools import lru_cache
from typing import Any

import msgspec

from collector.kube.decoding import Unreadable
from collector.kube.resources import find
from collector.observations import Change
from collector.sources.files import objects
from collector.sources.files.items import Item
from collector.sources.files.size_limits import MAX_DEPTH

# Python refuses a number of over 4,300 digits. Every 512th byte is enough to find one.
_STRIDE, _LONG_NUMBER = 512, re.compile(rb"\d{8}")
# With an indent of 1, only a value inside a container at the limit begins a line like this.
_TOO_DEEP = b"\n" + b" " * MAX_DEPTH
_ABSENT = msgspec.Raw()
_find = lru_cache(maxsize=64)(find)


class _Head(msgspec.Struct, rename="camel", gc=False):
    """The fields that tell what an item is."""

    api_version: str = ""
    kind: str | msgspec.UnsetType = msgspec.UNSET
    metadata: msgspec.Raw = _ABSENT
    object: msgspec.Raw = _ABSENT  # Only a watch event has one.


class DecodedItem(msgspec.Struct, gc=False):
    change: Change
    text: msgspec.Raw
    list_kind: Any

    @property
    def identity(self) -> tuple[object, ...]:
        meta = self.change.object.metadata
        return self.change.resource.kind, meta.namespace, meta.name, meta.uid, meta.resource_version

    def whole(self) -> Item:
        return _whole(self.text, self.list_kind)


_TEXTS, _HEADS = msgspec.json.Decoder(list[msgspec.Raw]), msgspec.json.Decoder(list[_Head])


def decode(array: str, list_kind: Any) -> list[Item | DecodedItem]:
    """Returns nothing if the text is not a valid JSON array of objects, or may be over a limit."""
    try:
        compact = msgspec.json.format(array.encode(), indent=-1)
        if _LONG_NUMBER.search(compact[::_STRIDE]) or _TOO_DEEP in msgspec.json.format(compact, indent=1):
            return []
        pairs = zip(_HEADS.decode(compact), _TEXTS.decode(compact), strict=True)
        return [_decoded(head, text, list_kind) or _whole(text, list_kind) for head, text in pairs]
    except (ValueError, RecursionError):
        return []


def _decoded(head: _Head, text: msgspec.Raw, list_kind: Any) -> DecodedItem | None:
    kind = objects.kind_in_list(list_kind) if head.kind is msgspec.UNSET else head.kind
    if not (kind and head.metadata and not head.object and (resource := _find(kind, head.api_version))):
        return None
    try:
        return DecodedItem(objects.as_dumped(Change.from_item(resource, text, objects.UNDATED)), text, list_kind)
    except Unreadable:
        return None


def _whole(text: msgspec.Raw, list_kind: Any) -> Item:
    return Item(json.loads(bytes(text), strict=False), list_kind)
