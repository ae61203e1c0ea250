import sys

import pytest


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    """Drawing takes longer than a tiny run."""
    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            for draw, function in list(vars(module).items()) if "pola_eqx" in name else ():
                if draw.startswith("draw_") and "analysis" in function.__module__:
                    patch.setattr(module, draw, lambda *_, **__: None)
        yield
