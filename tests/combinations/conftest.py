import pytest

from pola_eqx.launch import output


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    """Leave out the figures of the tools, as drawing takes longer than a tiny run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output, "save_figure", lambda *_: None)
        yield
