import pytest


@pytest.fixture
def daemon(serve, lab, tmp_path):
    def start(*arguments, database=tmp_path / "inquest.db", kubeconfig=lab.kubeconfig):
        return serve("run", "--kubeconfig", kubeconfig, "--database", database, *arguments)

    return start
