import gc
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import jax
import pytest
import submitit  # noqa: F401 (its import resets logging, which mid-test would close pytest's capture)
from hypothesis import settings

from pola_eqx.launch.process import MAX_CACHE_BYTES

# The tests spend their time compiling, which these flags make up to four times quicker.
# Setting XLA_FLAGS, even to nothing, tests the code as it is compiled in use.
QUICK_COMPILING = ["--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):
    QUICK_COMPILING.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))

# Silent broadcasting hides mistakes in axes. (Strict dtypes cannot be on: optax needs promotion.)
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(request):
    """One compilation cache for all workers, the commands that they start, and later test runs."""
    home = request.config.cache.mkdir("compiled")
    jax.config.update("jax_compilation_cache_dir", str(home / "pola_eqx"))
    jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)  # which makes JAX lock it
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command starts slowly
        yield


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Each compiled kernel maps memory, and at Linux's limit of 65,530 maps XLA crashes."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def jaxmarl():
    # Importing it sets both streams back to the process's own, which would end pytest's capture.
    with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
        package = pytest.importorskip("jaxmarl")
    # Its environments rely on broadcasting between ranks.
    with jax.numpy_rank_promotion("allow"):
        yield package
