import pytest

from pola_eqx import cli as cli_module
from pola_eqx.analysis import report, results
from pola_eqx.runs.atomic import write_text


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder, and returns what it printed."""
    # JAX is already running here, so its devices can no longer be set.
    monkeypatch.setattr(cli_module, "configure_jax", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        actual = cli_module.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert actual == status, printed
        return printed

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail with a short message, and returns the message."""

    def run(*arguments):
        message = cli(*arguments, status=2).err
        assert message.startswith("error: ")
        assert message.count("\n") <= 2
        return message

    return run


@pytest.fixture
def no_figures(monkeypatch):
    """A figure is a few bytes, as drawing takes longer than a tiny run."""

    def draw(path, *_):
        write_text(path, "a figure")

    for name in ("draw_learning_curve", "draw_measured"):
        monkeypatch.setattr(results, name, draw)
    for name in ("draw_lines", "draw_measures"):
        monkeypatch.setattr(report, name, draw)
    monkeypatch.setattr(report, "draw_comparison", lambda *_: False)
