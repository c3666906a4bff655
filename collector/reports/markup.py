"""The Jinja filters that draw links, times and code. All other text is escaped.

They read `link` and `known_names` from the template's context. A report has neither, so it gets no links, and its
sentences keep their times as they are.
"""

import re
from datetime import datetime

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from collector.reports.linking import KnownNames, Link
from collector.util import humanize

# As `humanize.timestamp` writes it, and not inside a path, a label's value or a name.
_TIMESTAMP = re.compile(r"(?<![\w/=.-])(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)(?![\w/-])", re.ASCII)


def time(at: datetime) -> Markup:
    """The page's script shows this element in the zone that the reader chose."""
    return Markup('<time datetime="{}">{:%Y-%m-%d %H:%M:%S} UTC</time>').format(humanize.timestamp(at), at)


@pass_context
def linked(context: Context, value: object, names: KnownNames | None = None, *, lists_nodes: bool = False) -> object:
    """Draws a `Link`, or else links the names and marks the times in the text. Leaves other values as they are."""
    href, names = context.get("link"), names or context.get("known_names")
    if href is None or not isinstance(value, str):
        return value
    html = []
    for piece in names.split(value, lists_nodes=lists_nodes) if names and not isinstance(value, Link) else [value]:
        text = _with_times(humanize.printable(piece))
        if isinstance(piece, Link):
            text = Markup('<a href="{}">{}</a>').format(href(*piece.target.path, **piece.target.parameters), text)
        html.append(text)
    return Markup().join(html)


@pass_context
def sentence(context: Context, text: str) -> Markup:
    """Like `linked`, and shows what stands between backticks as code."""
    pieces = text.split("`") if text.count("`") % 2 == 0 else [text]
    html = []
    for index, piece in enumerate(map(humanize.printable, pieces)):
        html.append(Markup("<code>{}</code>").format(piece) if index % 2 else escape(linked(context, piece)))
    return Markup().join(html)


def _with_times(text: str) -> Markup:
    pieces = _TIMESTAMP.split(text)
    return Markup().join(_as_time(piece) if index % 2 else piece for index, piece in enumerate(pieces))


def _as_time(text: str) -> str:
    try:
        return time(datetime.fromisoformat(text))
    except ValueError:
        return text
