import pytest

from bluesky_hexapole.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(words, status=0):
        assert main(["nucleation", *words.split()]) == status
        return "".join(capsys.readouterr())

    return run
