"""Anyone who can create a pod chooses its names, messages and logs, so every output must escape them."""

import csv
import io
import json
import re
from urllib.parse import quote

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from collector.incidents.model.bundle import Log, Pin, TimelineEntry
from collector.observations import Gap
from collector.reports import templating
from collector.util import humanize
from tests.support.documents import parse
from tests.support.incidents import incident
from tests.support.objects import at
from tests.support.site import Site, add, output

ODD = "=cmd()|<script>alert(1)</script>\"'><img src=x>\x1b[31m\x9b`a` ``` **b** [c](d) &amp;\n# e|"
SHOWN = humanize.printable(ODD)
CONTROLS = re.compile("[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def bundle_with(text):
    bundle = incident(text, namespace=text, workload=text, node=text, container=text, cluster=text, id="abc123")
    return replace(
        bundle,
        summary=text,
        reasoning=[text, text + "!"],
        ruled_out=[text + "!"],
        next_steps=[text],
        pin=Pin(at(0), text),
        timeline=[TimelineEntry(at(0), "event", text)],
        gaps=[Gap(source="log", node=text, start=at(0), reason=text)],
        evidence=replace(bundle.evidence, logs=[Log(text, None, text)], pod={"metadata": {"name": text}}),
    )


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Two sites with the same incident: one has special characters in every text, the other has none."""
    folder = tmp_path_factory.mktemp("text")
    with (
        Site(add(folder / "odd.db", bundle_with(ODD))) as odd,
        Site(add(folder / "plain.db", bundle_with("Plain"))) as plain,
    ):
        yield odd, plain


def shape(document):
    return [(element.tag, sorted(element.attributes)) for element in document.all("*")]


@pytest.mark.parametrize("path", ["/", "/incidents/abc123", "/nodes/{}", "/?pod={}", "/?since={}"])
def test_in_pages(sites, path):
    odd, plain = (
        site.page(path.format(quote(text, safe=""))).text for site, text in zip(sites, (ODD, "Plain"), strict=True)
    )
    assert shape(parse(odd)) == shape(parse(plain))
    assert "<script>alert(1)</script>" in parse(odd).text
    assert not CONTROLS.search(odd)


@pytest.mark.parametrize("form", ["html", "markdown"])
def test_in_reports(sites, form):
    odd, plain = (output("export", "--database", site.location, "-o", form) for site in sites)
    assert shape(parse(odd, form)) == shape(parse(plain, form))
    assert not CONTROLS.search(odd)
    sections = parse(odd, form).sections()
    assert f"Note. {SHOWN}" in sections["Summary"].texts("li")
    assert [f"{SHOWN}/{SHOWN}", SHOWN] in [row[1:] for row in sections["Timeline"].rows()]
    assert sections["Findings"].texts("pre") == [SHOWN.replace("\\n", " ")]


@given(st.lists(st.sampled_from([*"\\`*_[]()<>|~#!&-+=.:1a \n", "www.", "://", "amp;", "---"])).map("".join))
def test_any_text_comes_out_of_markdown_as_it_went_in(text):
    template = templating.markdown_environment().from_string("- {{ text }}\n\n|a|\n|-|\n| {{ text }} |")
    document = parse(template.render(text=text), "markdown")
    assert [element.tag for element in document.all("*")] == [
        "ul",
        "li",
        "table",
        "thead",
        "tr",
        "th",
        "tbody",
        "tr",
        "td",
    ]
    assert document.texts("li") == document.texts("td") == [" ".join(humanize.printable(text).split())]


def test_in_csv(sites):
    (row,) = csv.DictReader(io.StringIO(output("export", "--database", sites[0].location, "-o", "csv")))
    for column in ("cluster", "namespace", "pod", "container", "node", "summary", "next_steps"):
        assert row[column] == f"'{SHOWN}"
    assert (row["id"], row["occurrences"]) == ("abc123", "1")


@pytest.mark.parametrize("command", ["list", "list -o wide", "show abc", "coverage --since 2026-01-01"])
def test_in_a_terminal(sites, command):
    odd = output(*command.split(), "--database", sites[0].location)
    assert "\\x1b[31m" in odd
    assert not CONTROLS.search(odd)
    assert "\n# e" not in odd


@pytest.mark.parametrize("form", ["json", "jsonl", "yaml"])
def test_in_documents_which_keep_it_exactly(sites, form):
    text = output("export", "--database", sites[0].location, "-o", form)
    assert not CONTROLS.search(text)
    document = yaml.safe_load(text) if form == "yaml" else json.loads(text)
    assert document.get("incidents", [document])[0]["summary"] == ODD
