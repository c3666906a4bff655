"""Creates the Jinja environments for pages and reports. Every value that a template prints is escaped."""

import re
from datetime import datetime
from importlib import resources
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from collector.incidents.model.causes import CATEGORY_LABELS, Cause
from collector.query import grouping
from collector.reports import (
    autopsy,
    caused_by,
    charts,
    envelopes,
    failure_counts,
    figures,
    growth_chart,
    impact_chart,
    impacts,
    linking,
    markup,
    related_pods,
    sheets,
    titles,
    usage_charts,
)
from collector.util import humanize

_MARKUP = re.compile(r"[\\`*\[\]|~#!$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= |$)")
_NUMBERED = re.compile(r"\d+")


class Markdown(str):
    """Text that is already Markdown, and is not escaped again."""


def stylesheet() -> str:
    return (resources.files(__package__) / "templates/document.css").read_text()


def html_environment(*packages: str) -> Environment:
    environment = _environment(*packages, autoescape=True, finalize=_as_html)
    newline = Markup("\n")
    environment.filters["lines"] = lambda text: newline.join(map(humanize.printable, text.expandtabs().split("\n")))
    environment.filters |= {"linked": markup.linked, "sentence": markup.sentence}
    return environment


def markdown_environment() -> Environment:
    environment = _environment(finalize=_as_markdown)
    environment.filters |= {"fenced": _fenced, "verbatim": Markdown}
    return environment


def _environment(*packages: str, **settings: Any) -> Environment:
    loader = ChoiceLoader([PackageLoader(name) for name in (*packages, "collector.reports")])
    environment = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, auto_reload=False, **settings
    )
    environment.globals |= {
        "CAUSE_LABELS": {cause: cause.label for cause in Cause},
        "CATEGORY_LABELS": CATEGORY_LABELS,
        "autopsy": autopsy,
        "caused_by": caused_by,
        "charts": charts,
        "failure_counts": failure_counts,
        "linking": linking,
        "envelopes": envelopes,
        "usage_charts": usage_charts,
        "figures": figures,
        "growth_chart": growth_chart,
        "impact_chart": impact_chart,
        "impacts": impacts,
        "related_pods": related_pods,
        "grouping": grouping,
        "titles": titles,
        "sheets": sheets,
        "humanize": humanize,
    }
    environment.filters["number"] = "{:,}".format
    return environment


def _as_html(value: object) -> object:
    if isinstance(value, datetime):
        return markup.time(value)
    if isinstance(value, Markup | int | float):
        return value
    return "\N{EN DASH}" if value is None else humanize.printable(value)


def _as_markdown(value: object) -> str:
    if isinstance(value, Markdown):
        return value
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    text = "n/a" if value is None else humanize.printable(value).strip()
    # A zero-width space after @ stops an issue tracker from notifying a user of that name.
    entities = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"})
    return _MARKUP.sub(_escaped, text).translate(entities)


def _escaped(match: re.Match[str]) -> str:
    """Leaves "1." and "1)" alone except at the start of a line, where they would begin a list."""
    begins_a_list = _NUMBERED.fullmatch(match.string, 0, match.start())
    follows_a_number = match[0] in ".)" and match.string[match.start() - 1].isdigit()
    return match[0] if follows_a_number and not begins_a_list else f"\\{match[0]}"


def _fenced(text: str) -> Markdown:
    lines = "\n".join(map(humanize.printable, text.expandtabs().splitlines()))
    fence = "`" * max(3, max(map(len, re.findall("`+", lines)), default=0) + 1)
    return Markdown(f"{fence}text\n{lines}\n{fence}")
