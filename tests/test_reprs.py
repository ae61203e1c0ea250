"""A repr shows a module's numbers, wherever the module is."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pola_eqx import POLA, ContributionGame, Hook, Modules, Population, Sampled


class Holder(Hook):
    held: object = None


def test_numbers_show_in_nested_modules_and_in_plain_ones_around_them():
    rule = POLA(inner_rate=0.1, estimator=Sampled(discount=0.75))
    shown = repr(Modules(ContributionGame(factor=1.5), rule, Population.mix))
    for setting in "inner_rate=0.1,", "discount=0.75,", "factor=1.5,", "batch=512,":
        assert setting in shown


def test_a_small_array_shows_on_one_line_and_a_large_one_as_its_shape():
    assert "held=[[0.5, 0.0], [0.0, 0.5]]" in repr(Holder(held=jnp.eye(2) / 2))
    assert "held=[True, False]" in repr(Holder(held=np.array([True, False])))
    assert "held=f32[17]" in repr(Holder(held=jnp.zeros(17)))


def test_tracers_keys_and_shapes_have_no_numbers_to_show():
    shown = []
    eqx.filter_jit(lambda rule: shown.append(repr(rule)))(POLA())
    assert "inner_rate=f32[]" in shown[0]
    assert "held=key" in repr(Holder(held=jax.random.key(0)))
    assert "ShapeDtypeStruct" in repr(eqx.filter_eval_shape(POLA))
