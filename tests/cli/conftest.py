from typing import NamedTuple

import pytest

from pgm_bandits.base.remarks import REMARKS
from pgm_bandits.cli.app import main


class Done(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def said(caplog):
    """The remarks so far, for tests that read files without running a command."""
    caplog.set_level("INFO", REMARKS.name)
    return lambda: "\n".join(f"{x.levelname.lower()}: {x.message}" for x in caplog.records)


@pytest.fixture
def run(capsys):
    """Run a command in this process, and require its exit code."""

    def run(command, *more, code=0):
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), *more])
        done = Done(stop.value.code, *capsys.readouterr())
        assert done.code == code, done.err
        return done

    return run
