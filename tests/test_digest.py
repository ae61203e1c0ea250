"""A program's digest sees every constant, wherever this version of JAX keeps it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx.runs.computation import _digest_of_program, _trace


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("as_array", [np.asarray, jnp.asarray])
def test_one_changed_entry_of_a_constant_changes_the_digest(as_array, size):
    def digest(values, name):
        constant = as_array(values)

        def scaled(x):
            return (x * constant).sum()

        scaled.__name__ = name
        return _digest_of_program(_trace(lambda x: jax.jit(scaled)(x), np.float32(1)))

    values = np.arange(size, dtype=np.float32)
    assert digest(values, "one") == digest(values.copy(), "other")
    assert digest(values, "one") != digest(values + (values == size // 2), "one")
