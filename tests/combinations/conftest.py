import sys

import pytest


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    """Drawing takes longer than a tiny run."""
    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("pola_eqx.analysis."):
                for draw in [each for each in vars(module) if each.startswith("draw_")]:
                    patch.setattr(module, draw, lambda *_, **__: None)
        yield
