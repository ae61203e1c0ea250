import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

from pola_eqx import (
    AxisError,
    Chicken,
    ContributionGame,
    Exact,
    Identified,
    Population,
    Sampled,
    SettingError,
    Tabular,
    evaluate,
    probe,
)
from pola_eqx.core.graphs import Adjacency, Everyone, Ring
from pola_eqx.evaluation.partners import partner_matches
from pola_eqx.evaluation.scores import scoring_of
from tests.helpers import KEY

GAME = ContributionGame(rounds=3)


def pool(game, plays_one):
    """Tables that play action 1 where `plays_one[agent]` or `plays_one[agent, row]` is true."""
    plays_one = np.array(plays_one, dtype=bool).reshape(len(plays_one), -1)
    create = eqx.filter_jit(Population.create)
    population = create(game, policy=Tabular, count=len(plays_one), key=KEY)
    tables = np.stack([~plays_one, plays_one], axis=-1) * 50.0
    tables = jnp.broadcast_to(tables, population.agents.policy.table.shape)
    return eqx.tree_at(lambda p: p.agents.policy.table, population, tables)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [Exact(), Sampled(batch=5)], ids=["exact", "sampled"])
def test_each_agent_gets_its_mean_with_its_neighbours(estimator):
    paid, lists = np.array([1, 0, 1, 1, 0]), [[1, 2, 3], [0], [3, 4], [2], [0, 1]]
    scores = evaluate(GAME, pool(GAME, paid), KEY, estimator=estimator, graph=Adjacency(lists))
    expected = {
        "self_play": 0.665 * np.array([paid[own].mean() for own in lists]) - 0.335 * paid,
        "cooperation": paid,
        "vs_copy": 0.33 * paid,
        "vs_always_cooperate": 0.665 - 0.335 * paid,
        "found_tft": 0,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name], values, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("graph", "met"),
    [(Everyone(), range(1, 23)), (Ring(reach=5), [1, 2, 3, 4, 5, 18, 19, 20, 21, 22])],
)
def test_many_neighbours_are_drawn_evenly(graph, met):
    seats = np.ones((23, 3), bool)
    draw = jax.vmap(lambda key: partner_matches(seats, graph, jnp.array(0), 8, key))
    matches = jax.device_get(jax.jit(draw)(jax.random.split(KEY, 503)))
    members = np.take_along_axis(matches.rows, (matches.focal[..., None] + np.arange(3)) % 3, -1)
    assert members.shape == (503, 3 * 8, 3) and (members[..., 0] == 0).all()
    assert (members[..., 1] != members[..., 2]).all()
    shares = np.bincount(members[..., 1:].ravel(), minlength=23) / members[..., 1:].size
    np.testing.assert_allclose(shares, np.isin(range(23), met) / len(met), atol=0.012)


@pytest.mark.slow
def test_the_program_does_not_grow_with_the_pool():
    def lines(agents):
        game = Identified(Chicken(), agents, tag_size=None)
        score = eqx.filter_make_jaxpr(lambda population: evaluate(game, population, KEY))
        return str(score(pool(game, np.ones(agents)))[0]).count(" = ")

    assert lines(19) == lines(29)


def test_a_copy_is_scored_outside_a_pool_only_on_request():
    population = pool(GAME, [1, 0])
    scores = evaluate(GAME, population, KEY, estimator=Exact(), vs_copy=np.True_)
    np.testing.assert_allclose(scores["vs_copy"], [0.33, 0], atol=1e-4)
    assert "vs_copy" not in eqx.filter_eval_shape(evaluate, GAME, population, KEY)


@pytest.mark.slow
@pytest.mark.parametrize("agents", [5, pytest.param(17, marks=pytest.mark.slow)])
def test_a_ladder_of_chickens_is_scored_probed_and_drawn(agents):
    game = Identified(Chicken(rounds=2), agents)
    # An agent yields to those before it. A table has five rows for each identity, from -1 on.
    shown = np.arange(5 * (agents + 1)) // 5 - 1
    population = pool(game, (shown[None] >= 0) & (shown[None] < np.arange(agents)[:, None]))
    scoring = scoring_of(game, population, KEY, Sampled(batch=2))
    game.figures()["dominance.png"](figure := Figure(), {3: scoring})
    (axes,) = figure.axes
    assert axes.get_title() == "seed 3"
    if agents > 16:
        filled = (axes.images[0].get_array() < 1).any(-1)
        np.testing.assert_array_equal(filled, np.triu(np.ones((17, 17)), 1))
        return
    assert len(axes.texts) == 5 + 10  # agents and arrows

    scores = evaluate(game, population, KEY, estimator=Sampled(batch=2))
    assert scores["dominates"].tolist() == [4, 3, 2, 1, 0]
    assert scores["transitivity"].tolist() == scores["settled"].tolist() == [1] * 5
    np.testing.assert_allclose(scores["welfare"], 1.5)  # the mean of 5 and -2
    np.testing.assert_allclose(scores["hawk_rate"], [1, 0.75, 0.5, 0.25, 0])
    np.testing.assert_allclose(scores["vs_always_dove"], 5)  # nobody yields to a stranger
    np.testing.assert_allclose(probe(game, population)["start"], [0, 0, 0, 0, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("scores", "error", "message"),
    [
        ({"own": jnp.zeros(2)}, AxisError, r"'own' of shape \(2,\), but 3 agents"),
        ({"entropy": jnp.zeros(3)}, SettingError, "'entropy' is taken"),
        (jnp.zeros(3), AxisError, "must return a dictionary"),
    ],
)
def test_a_games_bad_scores_are_refused(scores, error, message):
    game = type("Own", (ContributionGame,), {"scores": lambda self, scoring: scores})(rounds=2)
    with pytest.raises(error, match=message):
        evaluate(game, pool(GAME, [0, 1, 0]), KEY)


def test_a_lone_agent_is_refused():
    with pytest.raises(SettingError, match="agent 2 has 0 neighbours"):
        evaluate(GAME, pool(GAME, [0, 1, 0]), KEY, graph=Adjacency([[1], [0], []]))
