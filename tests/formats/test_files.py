"""A release's exports and recordings open whole in this one."""

import json

import pytest
from click.testing import CliRunner

from collector import cli
from tests.formats import reading, releases
from tests.formats.releases import export_losses, losses

pytestmark = pytest.mark.parametrize("release", releases.ALL, ids=str)


def inquest(*arguments):
    result = CliRunner().invoke(cli.inquest, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_an_export_verifies_and_comes_back_whole_from_an_import(release, tmp_path):
    count = len(release.json("export.json")["incidents"])
    assert f"Verified {count} bundles" in inquest("verify", release.path("export.json")).stdout
    inquest("import", release.path("export.json"), "--database", tmp_path / "new.db")
    again = json.loads(inquest("export", "--database", tmp_path / "new.db").stdout)
    assert export_losses(release, again["incidents"]) == []


async def test_a_recording_is_read_to_the_last_line_and_gives_the_same_verdicts(release, caplog):
    now = await reading.of_recording(release.path("recording.jsonl"))
    assert losses(release.json("answers.json")["recording"], now) == []
    assert caplog.messages == []
