import pytest

from tests.support.site import Site


@pytest.fixture(scope="module")
def demo(demo_database):
    with Site(demo_database) as site:
        yield site


@pytest.fixture
def empty(tmp_path):
    with Site(tmp_path / "empty.db") as site:
        yield site
