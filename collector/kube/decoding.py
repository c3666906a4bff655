"""Partial decoding of JSON into views: one strict, fast pass, and a forgiving one when that fails."""

import json
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

_TEXTS = ("labels", "matchLabels", "nodeSelector", "values", "value")


class Unreadable(ValueError):
    """The bytes are not JSON, or not the kind of object that was expected."""


class Decoder(Generic[T]):
    def __init__(self, view: type[T]) -> None:
        self._view = view
        self._strict = msgspec.json.Decoder(view)

    def decode(self, data: bytes) -> T:
        try:
            return self._strict.decode(data)
        except (ValueError, RecursionError):
            pass
        try:
            return msgspec.convert(_tidy(document(data)), self._view, strict=False)
        except (ValueError, RecursionError) as error:
            raise Unreadable(str(error)) from None


def document(data: bytes) -> Any:
    """The whole of a JSON text. Broken UTF-8 in one message must not cost the object."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            return json.loads(
                json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False).encode(errors="replace")
            )
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"not JSON: {error}") from None


def _tidy(value: Any) -> Any:
    """Leaves out nulls and empty strings, which Go and hand-edited files write for what is absent."""
    if isinstance(value, dict):
        return {
            key: _texts(item) if key in _TEXTS else _tidy(item) for key, item in value.items() if _is_set(key, item)
        }
    if isinstance(value, list):
        return [_tidy(item) for item in value if item is not None]
    return value


def _is_set(key: str, value: Any) -> bool:
    return value is not None and (value != "" or key == "storageClassName")


def _texts(value: Any) -> Any:
    """An empty label is still a label, and YAML makes a number of an unquoted one."""
    if isinstance(value, dict):
        return {key: _texts(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_texts, value))
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)
