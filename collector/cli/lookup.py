"""Finds an incident by its id, or by as much of the start of it as is unique."""

from collector.errors import InquestError, NotFound
from collector.incidents.bundle import Bundle
from collector.store.reader import Reader


async def find(reader: Reader, prefix: str) -> Bundle:
    if bundle := await reader.bundle(prefix):
        return bundle
    ids = await reader.ids_starting_with(prefix, limit=4) if prefix else []
    if len(ids) > 1:
        raise InquestError(f"several ids start with {prefix!r} ({', '.join(ids)}); give more of one")
    if not ids or not (bundle := await reader.bundle(ids[0])):
        raise NotFound(f"no incident has the id {prefix!r}; `inquest list` shows the ids")
    return bundle
