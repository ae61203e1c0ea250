import pytest

from pola_eqx.launch import failures, final_scores, output, tools
from pola_eqx.runs.atomic import write_text
from tests.runs.helpers import in_this_process

SAVING, save_figure = (final_scores, output, tools), output.save_figure
OF_RUNS_AND_REPORTS = "learning_curve", "measures", "report", "seeds", "comparison"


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


@pytest.fixture(autouse=True)
def no_replays(monkeypatch):
    """A failed seed is not replayed, which takes longer than a tiny run."""
    monkeypatch.setattr(failures, "MAX_REPLAYS", 0)


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    """A run's or a report's figure is a few bytes, as drawing takes longer than a tiny run."""

    def save(path, *arguments):
        if path.stem in OF_RUNS_AND_REPORTS:
            write_text(path, "a figure")
        else:
            save_figure(path, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        for module in SAVING:
            patch.setattr(module, "save_figure", save)
        yield


@pytest.fixture
def figures(monkeypatch):
    """Figures are really drawn, and kept in this dictionary by their files' stems."""
    drawn = {}

    def save(path, draw, *arguments):
        drawn.pop(path.stem, None)
        save_figure(path, lambda: drawn.setdefault(path.stem, draw()), *arguments)

    for module in SAVING:
        monkeypatch.setattr(module, "save_figure", save)
    return drawn
