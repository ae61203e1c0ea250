import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pola_eqx import ContributionGame, Sampled, evaluate
from tests.helpers import KEY, population_for


def test_known_policies_get_their_closed_form_scores():
    game = ContributionGame(agents=3, rounds=7)
    population = population_for(game)
    # A cooperator, a defector and a coin-flipper.
    logits = jnp.array([[-50.0, 50.0], [50.0, -50.0], [0.0, 0.0]])
    tables = jnp.broadcast_to(logits[:, None], population.agents.policy.table.shape)
    population = eqx.tree_at(lambda p: p.agents.policy.table, population, tables)
    scores = evaluate(game, population, KEY, estimator=Sampled(batch=5003))

    paid = np.array([1, 0, 0.5])
    expected = {
        "cooperation": paid,
        "entropy": [0, 0, np.log(2)],
        "self_play": 0.665 * 1.5 - paid,
        "vs_always_defect": (0.665 - 1) * paid,
        "vs_always_cooperate": 0.665 * (2 + paid) - paid,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name], values, atol=0.01, err_msg=name)
    np.testing.assert_allclose(scores["return"], 7 * scores["self_play"], rtol=1e-4, atol=1e-5)
    assert set(scores) == {*expected, "return", "vs_tit_for_tat"}
