import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def _cluster():
    from slurm import running_slurm

    with running_slurm() as cluster:
        yield cluster


@pytest.fixture
def slurm(_cluster):
    yield _cluster
    _cluster.clear()
