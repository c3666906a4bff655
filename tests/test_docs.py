"""The manual's links lead somewhere, and nothing is left out of its lists."""

import re
from functools import cache

import pytest
from markdown_it import MarkdownIt

from collector.cli import inquest
from tests import generated_docs
from tests.support.lab import ROOT
from tests.support.site import output

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").rglob("*.md"))


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def links(page):
    """The file and the anchor of each link and picture that stays in the repository."""
    spans = (span for token in tokens(page) for span in token.children or ())
    for address in filter(None, (span.attrGet("href") or span.attrGet("src") for span in spans)):
        if "://" not in address:
            path, _, anchor = address.partition("#")
            yield (page.parent / path if path else page).resolve(), anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    titles = (
        tokens(page)[index + 1].content for index, token in enumerate(tokens(page)) if token.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_every_page_is_listed_in_the_readme():
    listed = {target for target, _ in links(README)}
    assert [page.name for page in PAGES if page.resolve() not in listed] == []


def test_the_pages_that_messages_name_exist():
    sources = (ROOT / "collector").rglob("*.py")
    named = {name for source in sources for name in re.findall(r"docs/[\w/]+\.md", source.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_table_of_commands_has_each_command_and_no_other():
    rows = re.findall(r"^\| `inquest ([\w-]+)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(inquest.list_commands(None))


def test_the_generated_tables_are_current():
    """Run `make docs`."""
    assert sorted(name for page in PAGES for name in generated_docs.names_in(page)) == sorted(generated_docs.TABLES)
    for page in PAGES:
        assert page.read_text() == generated_docs.regenerated(page)


@pytest.mark.parametrize("page", ["README.md", "docs/investigating.md", "docs/pending.md", "docs/queues.md"])
def test_quoted_output_is_what_the_command_prints(page, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    quoted = r"inquest analyze (collector/demo/[\w.-]+)(?:`:\n\n```text)?\n(?!\n)(.*?)```"
    ((recording, block),) = re.findall(quoted, (ROOT / page).read_text(), re.DOTALL)
    printed = [line.strip() for line in output("analyze", ROOT / recording).splitlines()]
    assert [line for line in block.splitlines() if line.strip() not in (*printed, "...")] == []
