"""LookAhead, SOS and the forms of LOLA, against their formulas worked from explicit Hessians."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import LOLA, SOS, ContributionGame, Exact, LookAhead, Naive, Tandem, TrainState, train
from tests.helpers import KEY, ONE_LOGIT, population_for, seat_ordered, step, with_seat_ordered

with jax.enable_x64(True):  # or its factor would be rounded to float32
    GAME = ContributionGame(agents=3)
ETA = 2.7
JOINT = np.array([[int(bit) for bit in f"{state:03b}"] for state in range(8)])


def losses(logits):
    cooperate = jax.nn.sigmoid(logits.reshape(3, 9)).T[:, None, :]
    moves = jnp.where(JOINT[None], cooperate, 1 - cooperate).prod(-1)
    visits = jnp.linalg.solve((jnp.eye(8) - 0.96 * moves[:8]).T, moves[8])
    return -visits @ (0.665 * JOINT.sum(1, keepdims=True) - JOINT)


@jax.jit
def derivatives(logits):
    return jax.jacrev(losses)(logits), jax.hessian(losses)(logits)


def directions(logits):
    first, second = derivatives(logits.ravel())
    first, second = np.reshape(first, (3, 3, 9)), np.reshape(second, (3, 3, 9, 3, 9))
    pairs = [[j for j in range(3) if j != i] for i in range(3)]
    xi = np.array([first[i, i] for i in range(3)])
    h = np.array([sum(second[i, i, :, j] @ first[j, j] for j in pairs[i]) for i in range(3)])
    chi = np.array([sum(second[j, i, :, j] @ first[i, j] for j in pairs[i]) for i in range(3)])
    return xi, xi - ETA * h, -ETA * chi


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (LookAhead, lambda xi, xi0, shaping: xi0),
        (partial(LOLA, form="shaping_term"), lambda xi, xi0, shaping: xi + shaping),
    ],
    ids=["look ahead", "shaping term"],
)
def test_a_step_follows_its_formula(float64, rule, expected):
    logits = np.random.default_rng(0).normal(size=(3, 9))
    learner = rule(estimator=Exact(), optimizer="sgd", outer_rate=1, inner_rate=ETA)
    after, _ = step(learner, GAME, learner.init(GAME, with_seat_ordered(GAME, logits), KEY))
    np.testing.assert_allclose(
        logits - seat_ordered(GAME, after), expected(*directions(logits)), rtol=0, atol=1e-10
    )


@pytest.mark.slow
def test_sos_follows_its_formula_in_each_of_its_regimes(float64):
    learner = SOS(estimator=Exact(), optimizer="sgd", outer_rate=1, inner_rate=ETA)
    regimes = set()
    for seed in range(900):
        noise = np.random.default_rng(seed).normal(size=(3, 9))
        logits = [noise, 5 * noise, noise - 8][seed % 3]
        xi, xi0, shaping = directions(logits)
        agreement = np.vdot(shaping, xi0)
        limits = [
            1,
            -0.5 * np.vdot(xi0, xi0) / agreement if agreement < 0 else 1,
            np.vdot(xi, xi) if np.linalg.norm(xi) < 0.1 else 1,
        ]
        if np.argmin(limits) in regimes:
            continue
        regimes.add(np.argmin(limits))
        after, _ = step(learner, GAME, learner.init(GAME, with_seat_ordered(GAME, logits), KEY))
        change = logits - seat_ordered(GAME, after)
        np.testing.assert_allclose(change, xi0 + min(limits) * shaping, atol=1e-7)
    assert regimes == {0, 1, 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "loss"),
    [
        (Naive, 0),
        (partial(LookAhead, inner_rate=0.1), 0),
        (partial(SOS, inner_rate=0.1), 0),
        (partial(LOLA, inner_rate=0.1, form="taylor"), 4 / 9),
    ],
    ids=["naive", "look ahead", "sos", "lola"],
)
def test_the_tandem_game_has_its_known_outcomes(rule, loss):
    game, learner = Tandem(), rule(estimator=Exact(), optimizer="sgd", outer_rate=0.1)
    state = TrainState.create(game, learner, population_for(game, None, ONE_LOGIT, None), KEY)
    total = train(game, learner, state, 200)[0].population.agents.policy.table.sum()
    np.testing.assert_allclose(total**2 - total, loss, atol=1e-3)
