"""The files in requirements/. `make lock` writes them again."""

import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.lab import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
RUNTIME = PYPROJECT["project"]["dependencies"]
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
WANTED = {
    "build": PYPROJECT["build-system"]["requires"],
    "runtime": RUNTIME + EXTRAS["cel"] + EXTRAS["mcp"],
    "dev": RUNTIME + EXTRAS["dev"],
}
HASHED_PIN = re.compile(r"([\w.\[\],-]+==[^\s/]+(?: ; [^/]+?)?)(?: +--hash=sha256:[0-9a-f]{64})+")


def entries(lock):
    text = (ROOT / f"requirements/{lock}.txt").read_text().replace("\\\n", "")
    return [line for line in text.splitlines() if not line.lstrip().startswith("#")]


def pins(lock):
    return [Requirement(entry.partition("--hash")[0]) for entry in entries(lock)]


def satisfies(pin, wanted):
    (exact,) = pin.specifier
    return (
        canonicalize_name(pin.name) == canonicalize_name(wanted.name)
        and pin.extras >= wanted.extras
        and wanted.specifier.contains(exact.version, prereleases=True)
    )


@pytest.mark.parametrize("lock", WANTED)
def test_the_lock_satisfies_pyproject(lock):
    locked = pins(lock)
    unmet = [wanted for wanted in map(Requirement, WANTED[lock]) if not any(satisfies(pin, wanted) for pin in locked)]
    assert unmet == [], "run `make lock`"


@pytest.mark.parametrize("lock", WANTED)
def test_the_lock_has_only_hashed_pins_and_so_no_address(lock):
    assert [entry for entry in entries(lock) if not HASHED_PIN.fullmatch(entry)] == []


def test_the_image_has_the_versions_that_the_tests_run_on():
    def versions(lock):
        return {(pin.name, pin.specifier) for pin in pins(lock)}

    assert versions("runtime") <= versions("dev"), "run `make lock`"


@pytest.mark.deploy
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_lock_installs_from_wheels_on_both_of_the_images_platforms(machine, tmp_path):
    # Debian 12 has glibc 2.36.
    platforms = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", *(f"_2_{n}" for n in range(17, 37)))]
    locks = [f"--requirement={ROOT}/requirements/{lock}.txt" for lock in ("build", "runtime")]
    options = ["--python-version=3.11", "--only-binary=:all:", "--require-hashes", "--no-compile", "--target", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *platforms, *options, *locks], check=True)
    assert list(tmp_path.glob(f"orjson/*{machine}*.so"))
    assert list(tmp_path.glob("cel_expr_python/*.so"))
