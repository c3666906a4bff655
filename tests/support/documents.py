"""Pages and reports as their reader sees them."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

from markdown_it import MarkdownIt

_EMPTY = {"meta", "link", "img", "input", "br", "hr"}


@dataclass
class Element:
    tag: str
    attributes: dict = field(default_factory=dict)
    children: list = field(default_factory=list)

    @property
    def text(self):
        return " ".join("".join(self._texts()).split())

    def _texts(self):
        for each in self.children:
            yield from [each] if isinstance(each, str) else each._texts()

    def all(self, *selectors):
        """Its descendants. A selector is a tag, `.class`, `#id` or `*`, and each looks within the one before."""
        first, *rest = selectors
        found = []
        for each in self.children:
            if isinstance(each, Element):
                if each._is(first):
                    found += each.all(*rest) if rest else [each]
                found += each.all(*selectors)
        return found

    def texts(self, *selectors):
        return [each.text for each in self.all(*selectors)]

    def rows(self):
        return [[cell.text for cell in row.all("*") if cell.tag in ("th", "td")] for row in self.all("tbody", "tr")]

    def sections(self):
        """What stands under each second-level heading of a report."""
        sections, current = {}, Element("section")
        for each in (self.all("main") or [self])[0].children:
            if getattr(each, "tag", None) == "h2":
                current = sections[each.text] = Element("section")
            else:
                current.children.append(each)
        return sections

    def _is(self, selector):
        classes = (f".{name}" for name in self.attributes.get("class", "").split())
        return selector in ("*", self.tag, f"#{self.attributes.get('id')}", *classes)


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("document")]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(element := Element(tag, dict(attributes)))
        self.open += [] if tag in _EMPTY else [element]

    def handle_endtag(self, tag):
        if tag not in _EMPTY:
            assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(text, form="html"):
    """Markdown is rendered as trackers do, with tables and raw HTML."""
    parser = _Parser()
    parser.feed(MarkdownIt().enable(["table", "strikethrough"]).render(text) if form == "markdown" else text)
    (document,) = parser.open
    return document
