"""Agents that an accelerator would batch get the update that they get one at a time."""

from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import POLA, PPO, ContributionGame, Frozen, Naive, PerAgent, Population, Sampled
from pola_eqx.core import chunks as chunking
from pola_eqx.core.chunks import budget, default_budget, map_in_chunks
from pola_eqx.launch.devices import DeviceLayout
from tests.helpers import KEY, SMALL_GRU, TABLE, flat, slow, step

GAME = ContributionGame(rounds=3)
PLAIN = {"estimator": Sampled(batch=7), "optimizer": "sgd", "outer_rate": 0.1}


@pytest.fixture
def accelerator(monkeypatch):
    """A device that reports 8 GB."""
    device = Mock(memory_stats=lambda: {"bytes_limit": 8 * 10**9})
    monkeypatch.setattr(jax, "local_devices", lambda: [device])


@pytest.mark.parametrize(("fitting", "size"), [(0, 1), (1, 1), (2, 2), (4, 3), (5, 5), (99, 5)])
def test_chunks_are_as_even_and_as_large_as_fit(fitting, size):
    def run():
        return map_in_chunks(lambda row: (jnp.sin(row), "text"), rows)

    rows = jnp.arange(55.0).reshape(5, 11)
    with budget(fitting * rows[0].nbytes):
        sines, text = run()
        program = str(jax.make_jaxpr(lambda: run()[0])())
    np.testing.assert_allclose(sines, np.sin(rows), atol=1e-6)
    assert text == "text"
    assert ("f32[11] = sin" if size == 1 else f"f32[{size},11] = sin") in program


def test_a_cpu_has_no_budget():
    assert (default_budget() == 0) == (jax.default_backend() == "cpu")


def test_seeds_side_by_side_share_half_of_the_memory(accelerator):
    assert default_budget() == 4 * 10**9
    assert DeviceLayout(4 * jax.device_count(), "seeds").agent_bytes == 10**9
    assert DeviceLayout(4, "agents", memory_gb=2).agent_bytes == 10**9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "policy"),
    [
        slow(
            POLA(inner_steps=1, inner_rate=0.3, outer_steps=3, outer_tolerance=1e-4, **PLAIN),
            SMALL_GRU,
        ),
        (
            PerAgent([PPO(epochs=2, **PLAIN), Naive(**PLAIN), Frozen(), *[Naive(**PLAIN)] * 2]),
            TABLE,
        ),
    ],
    ids=["POLA", "mixed rules"],
)
def test_a_pool_in_chunks_learns_the_same(learner, policy, monkeypatch):
    population = Population.create(GAME, policy=policy, critic=TABLE, count=5, key=KEY)
    population = learner.init(GAME, population, KEY)
    with budget(0):
        expected = step(learner, GAME, population)
    monkeypatch.setattr(chunking, "_max_chunk_size", at_once := Mock(return_value=2))
    with budget(1):
        batched = step(learner, GAME, population)
    assert at_once.called
    np.testing.assert_allclose(flat(batched), flat(expected), rtol=1e-3, atol=1e-5)
    assert np.abs(flat(expected[0].agents.policy) - flat(population.agents.policy)).max() > 1e-3
