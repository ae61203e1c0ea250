"""A failure is followed to its line, and a harmless NaN stops nothing."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    POLA,
    PPO,
    ContributionGame,
    Frozen,
    Naive,
    PerAgent,
    Population,
    Sampled,
    Tabular,
    TrainState,
    check_game,
    evaluate,
    train,
)
from pola_eqx.core.failures import failure_error
from tests import planted
from tests.helpers import slow
from tests.planted import last_line

GAME, KEY, FEW = ContributionGame(rounds=5), jax.random.key(0), Sampled(batch=7)
NAIVE = Naive(estimator=FEW)


def started(game, learner, policy=Tabular, critic=None):
    population = Population.create(game, policy=policy, critic=critic, key=KEY)
    return TrainState.create(game, learner, population, KEY)


def after_harmless_ones(x):
    unused = jnp.where(x > 0, x, jnp.log(-x))
    masked = jax.nn.softmax(jnp.where(x > 1, unused, -jnp.inf))
    return jnp.where(x > 0, jnp.sqrt(masked - 1), jnp.nan)  # planted


def from_a_mask(x):
    return 0 * jnp.where(x > 1, x, -jnp.inf)  # planted


def late_in_a_loop(x, reverse=False):
    def step(carry, item):
        doubled = 2 * carry
        return doubled + jnp.log(item), jnp.sqrt(carry)  # planted

    return jax.lax.scan(step, x[0], jnp.array([1.0, 2, -1, 3, 4]), reverse=reverse)[0]


def first_of_two_in_reverse(x):
    def step(_, item):
        late = jnp.log(item)
        return None, late + jnp.sqrt(5 - item)  # planted

    return jax.lax.scan(step, None, jnp.array([-1.0, 2, 9]), reverse=True)[1]


def in_a_while_and_a_branch(x):
    def grow(value):
        return jnp.exp(value)  # planted

    def body(carry):
        return carry[0] + 1, jax.lax.cond(carry[0] > 1, grow, lambda value: value, carry[1])

    _, large = jax.lax.while_loop(lambda carry: carry[0] < 9, body, (0, x))
    return large - large[0]


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (after_harmless_ones, "a NaN from `sqrt`"),
        (from_a_mask, "then a NaN from `mul`"),
        (late_in_a_loop, "a NaN from `log`"),
        (first_of_two_in_reverse, "a NaN from `sqrt`"),
        (in_a_while_and_a_branch, "an infinity from `exp`"),
    ],
)
def test_a_result_is_followed_to_the_line_that_spoiled_it(function, said):
    error = failure_error("", eqx.Partial(lambda x: {"y": function(x)}, x=jnp.array([1.0, 2, 3])))
    assert said in str(error)
    assert last_line(error).endswith("# planted")


def test_a_spoiled_argument_is_named_and_a_sound_replay_blames_nothing():
    def replay(factor):
        game = eqx.tree_at(lambda game: game.factor, GAME, jnp.float32(factor))
        return str(failure_error("", eqx.Partial(lambda game: {"y": 2 * game.factor}, game=game)))

    assert "It began earlier, in game.factor" in replay(np.nan)
    assert "stayed finite" in replay(1)


@pytest.mark.parametrize(
    ("game", "learner", "policy", "quantity"),
    [
        slow(planted.RareGame(rounds=5), PerAgent([NAIVE, Frozen()]), Tabular, "game's rewards"),
        slow(GAME, PPO(estimator=FEW), planted.BadNetwork, "policy's outputs"),
        slow(GAME, Naive(estimator=planted.BadCriticLoss(batch=7)), Tabular, "critic's loss"),
        slow(GAME, planted.BadGradient(estimator=FEW), Tabular, "gradient"),
    ],
)
def test_train_says_what_went_first_and_replays_it(game, learner, policy, quantity, capsys):
    state, _ = train(game, learner, started(game, learner, policy, Tabular), 999)
    said = capsys.readouterr().out
    assert f"at update {state.update + 1}, in agent 0" in said
    assert f"It began in the {quantity}: " in said
    with jax.debug_nans(True), pytest.raises(FloatingPointError) as raised:
        train(game, learner, state, 99)
    assert last_line(raised.value).endswith("# planted")


@pytest.mark.slow
def test_an_overflow_is_blamed_on_the_network_that_had_it(capsys):
    learner = POLA(estimator=FEW, optimizer="sgd", critic_rate=1e30, outer_steps=4, inner_steps=0)
    train(GAME, learner, started(GAME, learner, critic=Tabular), 1)
    assert "It began in the critic's weights: an infinity" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "adamw"])
def test_a_gradient_whose_square_overflows_is_followed_to_the_moment(optimizer, capsys):
    class Steep(Naive):
        def outer_loss(self, experience):
            return 1e25 * super().outer_loss(experience)

    learner = Steep(estimator=FEW, optimizer=optimizer)
    train(GAME, learner, started(GAME, learner), 1)
    assert "It began in the optimiser's moments: an infinity from" in capsys.readouterr().out


@pytest.mark.slow
def test_under_a_transformation_train_only_marks_the_failure(capsys):
    game, learner = planted.BadGame(rounds=5), NAIVE
    state = started(game, learner)
    with jax.debug_nans(True):
        failed = jax.vmap(
            lambda key: train(game, learner, dataclasses.replace(state, key=key), 1)[0].failed
        )(jax.random.split(KEY))
    assert failed.all()
    assert not capsys.readouterr().out


@pytest.mark.slow
def test_debug_nans_passes_metrics_and_scores_that_do_not_apply():
    learner = PerAgent([NAIVE, Frozen()])
    with jax.debug_nans(True):
        state, metrics = train(GAME, learner, started(GAME, learner), 2)
        scores = evaluate(planted.Unscored(rounds=5), state.population, KEY, estimator=FEW)
        with pytest.raises(FloatingPointError, match=r"The score .* is NaN") as raised:
            evaluate(planted.BadGame(rounds=5), state.population, KEY, estimator=FEW)
    assert np.isnan(metrics["gradient_norm"]).tolist() == [[False, True]] * 2
    assert np.isnan(scores["sometimes"]).all()
    assert last_line(raised.value).endswith("# planted")


@pytest.mark.slow
def test_debug_nans_takes_check_game_to_the_line():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="rewards") as raised:
        check_game(planted.BadGame(rounds=5))
    assert last_line(raised.value).endswith("# planted")
