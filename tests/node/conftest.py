import os

import pytest

from lab.cluster import Cluster
from tests.support.lab import running_lab


@pytest.fixture(scope="package")
def real_node(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("the emulated node needs root, for its network namespace")
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        lab("node")
        yield Cluster(lab.kubeconfig)
