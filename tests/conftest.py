import jax
import pytest
from hypothesis import settings

# Silent broadcasting and promotion hide mistakes in axes and precision.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """A compilation cache that starts empty, for this process and the commands that it starts."""
    home = tmp_path_factory.mktemp("cache")
    jax.config.update("jax_compilation_cache_dir", str(home / "pola_eqx"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home))
        yield home
