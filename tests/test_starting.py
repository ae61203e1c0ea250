"""What makes a run start soon changes nothing else."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from jaxtyping import Array, Float, TypeCheckError, jaxtyped

from pola_eqx.core.checking import beartype_by_hint
from pola_eqx.core.compiling import jax_setting, lower_quickly

FRAMES = "jax_traceback_in_locations_limit"


def test_a_program_is_lowered_without_tracebacks_and_the_setting_comes_back():
    def mentions_this_file(lower):
        traced = jax.jit(lambda x: jnp.sin(x) + 1).trace(1.0)
        return "test_starting.py" in lower(traced).as_text(debug_info=True)

    with jax_setting(FRAMES, 10):
        assert not mentions_this_file(lower_quickly)
        assert jax.config.values[FRAMES] == 10
        assert mentions_this_file(lambda traced: traced.lower())


def test_the_checker_ties_every_kind_of_argument_and_the_result_to_one_axis():
    vector = Float[Array, " agent"]

    @jaxtyped(typechecker=beartype_by_hint)
    def zeros(first: vector, *more: vector, size: int, **named: vector) -> vector:
        return jnp.zeros(size)

    two, three = jnp.ones(2), jnp.ones(3)
    assert zeros(two, two, size=2, other=two).shape == (2,)
    for call, blamed in [
        (lambda: zeros(two, three, size=2), "more"),
        (lambda: zeros(two, size=2, other=three), "named"),
        (lambda: zeros(two, size=2.5), "size"),
        (lambda: zeros(two, size=3), "return"),
    ]:
        with pytest.raises(TypeCheckError, match=rf"zeros(: | must ){blamed}"):
            call()


@pytest.mark.slow
def test_importing_the_library_leaves_the_garbage_collector_as_it_was():
    code = "import gc; gc.set_threshold(9, 8, 7); import pola_eqx; print(gc.get_threshold())"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.startswith("(9, 8")
