import pytest

from svmcache.cli import main


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capfd):
    """Run a command that must succeed. Returns its stdout, and keeps its stderr in `run.err`."""

    def run(*arguments, code=0):
        returned = main([word for part in arguments for word in str(part).split()])
        out, run.err = capfd.readouterr()
        assert returned == code, run.err
        return out

    return run
