import pytest

from tests.deploy.image import build


@pytest.fixture(scope="package")
def image(tmp_path_factory):
    return build(tmp_path_factory.mktemp("image"))
