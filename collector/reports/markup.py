"""The Jinja filters that draw links and code. All other text is escaped.

They read `link` and `known_names` from the template's context. A report has neither, so it gets no links.
"""

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from collector.reports.linking import Link
from collector.util import humanize


@pass_context
def linked(context: Context, value: object, *, lists_nodes: bool = False) -> object:
    """Draws a `Link`, or else links the names in the text. Leaves numbers, times and None as they are."""
    href, names = context.get("link"), context.get("known_names")
    if href is None or not isinstance(value, str):
        return value
    is_plain = names is not None and not isinstance(value, Link)
    html = []
    for piece in names.split(value, lists_nodes=lists_nodes) if is_plain else [value]:
        text = escape(humanize.printable(piece))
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
