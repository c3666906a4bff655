import shutil
import subprocess

import pytest

from tests.support.lab import ROOT


def test_promtool_passes_the_rules_tests():
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed; install the prometheus package")
    done = subprocess.run(
        ["promtool", "test", "rules", ROOT / "tests/deploy/rules_test.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
