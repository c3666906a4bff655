"""Defines a tool and its arguments. Every argument is text, as on the command line."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from collector.mcp.answers import Answer
from collector.query.filters import PARAMETERS, Filter
from collector.query.interface import IncidentReader
from collector.reports import titles
from collector.reports.watched import Extent, read_watch
from collector.util.errors import InquestError

_MAX_ARGUMENT_LENGTH = 2000
_FILTERS = {parameter.name: parameter for parameter in PARAMETERS}


@dataclass(frozen=True)
class Call:
    reader: IncidentReader
    now: datetime
    arguments: Mapping[str, str]

    def filters(self, **defaults: str) -> Filter:
        given = {name: text for name, text in {**defaults, **self.arguments}.items() if name in _FILTERS}
        values: dict[str, Any] = {name: [text] if _FILTERS[name].repeats else text for name, text in given.items()}
        return Filter.parse(self.now, **values)

    async def not_watched(self, filters: Filter) -> list[str]:
        """The longest first, since the list may be cut."""
        gaps = (await read_watch(self.reader, filters, Extent(), self.now)).gaps
        return [titles.describe_gap(gap) for gap in sorted(gaps, key=lambda gap: gap.start - (gap.end or self.now))]


@dataclass(frozen=True)
class Tool:
    """The function's name and docstring are the tool's."""

    function: Callable[[Call], Awaitable[Answer]]
    parameters: Mapping[str, str]
    required: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @property
    def schema(self) -> dict[str, object]:
        properties = {name: {"type": "string", "description": text} for name, text in self.parameters.items()}
        return {"type": "object", "properties": properties, "required": self.required, "additionalProperties": False}

    async def run(self, reader: IncidentReader, now: datetime, arguments: Mapping[str, object]) -> Answer:
        given: dict[str, str] = {}
        for name, value in arguments.items():
            if name not in self.parameters:
                raise InquestError(f"{name[:80]!r} is not an argument; choose from {', '.join(self.parameters)}")
            if not isinstance(value, str | None) or len(value or "") > _MAX_ARGUMENT_LENGTH:
                raise InquestError(f"{name} must be a string of at most {_MAX_ARGUMENT_LENGTH:,} characters")
            if value:
                given[name] = value
        if missing := [name for name in self.required if name not in given]:
            raise InquestError(f"{missing[0]} is missing. {self.parameters[missing[0]]}")
        return await self.function(Call(reader, now, given))


def filter_parameters(*names: str) -> dict[str, str]:
    """With no names, every filter that takes a value."""
    described = {}
    for name in names or (name for name, parameter in _FILTERS.items() if not parameter.is_switch):
        parameter = _FILTERS[name]
        choices = parameter.choices and not all(choice in parameter.help for choice in parameter.choices)
        described[name] = parameter.help + (f" One of {', '.join(parameter.choices or ())}." if choices else "")
    return described
