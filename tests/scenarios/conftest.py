import sys
from contextlib import nullcontext

import pytest

from fresnelops.scenarios.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command line in this process and in an empty folder. Gives what it printed, or its message if it `fails`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command, *, fails=False):
        with pytest.raises(SystemExit) if fails else nullcontext() as ended:
            main(command.split())
        printed = capsys.readouterr()
        if not fails:
            return printed.out + printed.err
        assert ended.value.code
        return ended.value.code if isinstance(ended.value.code, str) else printed.err.strip()

    yield run
    sys.modules.pop("own_methods", None)
