import pytest

from pola_eqx.analysis import report, results
from pola_eqx.runs.atomic import write_text
from tests.runs.helpers import in_this_process

DRAWING = {
    (module, name): getattr(module, name)
    for module, names in (
        (results, ["draw_learning_curve", "draw_measured"]),
        (report, ["draw_curves", "draw_measures", "draw_seeds", "draw_comparison"]),
    )
    for name in names
}


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        actual = in_this_process(*arguments)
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


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    """A run's or a report's figure is a few bytes, as drawing takes longer than a tiny run."""

    def draw(path, *_, **__):
        write_text(path, "a figure")

    with pytest.MonkeyPatch.context() as patch:
        for module, name in DRAWING:
            patch.setattr(module, name, (lambda *_: None) if name == "draw_comparison" else draw)
        yield


@pytest.fixture
def figures(monkeypatch):
    """Figures are really drawn."""
    for (module, name), draw in DRAWING.items():
        monkeypatch.setattr(module, name, draw)
