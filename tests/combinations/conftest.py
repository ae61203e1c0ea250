import sys

import pytest


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    """Stub every figure of the tools, as drawing takes longer than a tiny run."""
    modules = [module for name, module in sys.modules.items() if name.startswith("pola_eqx.")]
    with pytest.MonkeyPatch.context() as patch:
        for module in modules:
            for name, function in list(vars(module).items()):
                if name.startswith("draw_") and ".analysis." in function.__module__:
                    patch.setattr(module, name, lambda *_, **__: None)
        yield
