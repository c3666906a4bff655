from datetime import timedelta

import pytest
from click.testing import CliRunner

from collector import cli
from collector.cli.commands import check_fix
from collector.store.reader import Reader
from collector.usage.fixes.model import FixCheck
from collector.util.errors import ServerUnavailable


@pytest.mark.parametrize(
    ("answers", "exit_code"),
    [(["too_early", None, "fixed"], 0), (["too_early", None, "not_fixed"], 1), (["of_a_later_release"], 3)],
)
def test_waiting_outlasts_a_restart_and_an_unknown_answer_does_not_pass(demo_database, monkeypatch, answers, exit_code):
    replies = iter(answers)

    async def fix_checks(self, key, clusters, question):
        if (answer := next(replies)) is None:
            raise ServerUnavailable("the server refused the connection")
        names = {"cluster": "demo", "namespace": "shop", "kind": "Deployment", "name": "web"}
        return [FixCheck(**names, answer=answer, summary="", notes=[], remaining_seconds=None, periods=[])]

    monkeypatch.setattr(Reader, "fix_checks", fix_checks)
    monkeypatch.setattr(check_fix, "_POLL", timedelta())
    arguments = ["check-fix", "shop/deployment/web", "--database", str(demo_database), "--wait", "1h", "-o", "json"]
    assert CliRunner().invoke(cli.inquest, arguments, standalone_mode=False).return_value == exit_code
