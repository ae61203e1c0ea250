"""The trust game's turns, payoffs and strategies."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import Agent, Lineup, Population, Sampled, SettingError, Trust, check_game, run
from tests.helpers import KEY, slow


def test_the_game_is_valid_and_for_two():
    check_game(Trust())
    with pytest.raises(SettingError, match="trust has 2 seats"):
        Trust(agents=3)


def test_seats_move_in_turns_and_an_exchange_is_paid_when_it_ends():
    game = Trust(multiplier=5)
    state, movers, rewards = game.reset(KEY), [], []
    # Repaid, betrayed and withheld. Whatever a seat without a move sends is ignored.
    for actions in [1, 1], [0, 1], [1, 0], [1, 0], [0, 1], [1, 1]:
        movers.append(np.flatnonzero(game.action_masks(state).any(1)).tolist())
        result = game.step(state, jnp.array(actions), KEY)
        state = result.state
        rewards.append(result.rewards.tolist())
    assert movers == [[0], [1], [0], [1], [0], []]
    assert rewards == [[0, 0], [1.5, 2.5], [0, 0], [-1, 5], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("investor", "trustee", "invested", "returned"),
    [
        ("tit_for_tat", "tit_for_tat", 0.5, 0.75),
        ("always_cooperate", "always_defect", 0.5, 0),
        ("tit_for_tat", "always_defect", 0.25, 0),
        ("always_defect", "always_cooperate", 0, 0),
    ],
)
def test_strategies_play_either_seat(investor, trustee, invested, returned):
    game = Trust(rounds=8)
    pair = Population.mix([Agent.scripted(game, name) for name in (investor, trustee)])
    play = eqx.filter_jit(Sampled(batch=2).play)(game, Lineup.of(pair.agents.policy), KEY)
    means = jax.tree.map(play.per_round, play.metrics)
    np.testing.assert_allclose(
        [means["invested"], means["returned"]], [[invested] * 2, [returned] * 2]
    )
    np.testing.assert_allclose(
        play.per_round(play.rewards), [returned - invested, 3 * invested - returned]
    )


@slow
@pytest.mark.parametrize("seating", ["pair", "pool"])
@pytest.mark.parametrize(("rule", "low", "high"), [("naive", 0, 0.02), ("LOLA", 0.75, 1.2)])
def test_only_a_lola_trustee_is_trusted(tmp_path, seating, rule, low, high):
    settings = {"case": f"{rule} {seating}", "seeds": 1, "output.curves": False}
    metrics = run("trust", settings, out=tmp_path / "run", quiet=True).metrics
    earned = metrics["self_play"][(metrics["update"] == 500) & (metrics["group"] == "trustees")]
    assert len(earned) == (1 if seating == "pair" else 3)
    assert ((low <= earned) & (earned < high)).all()
