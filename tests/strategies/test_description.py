import equinox as eqx
import jax
import numpy as np
import optax
import pytest

from pola_eqx import (
    GRU,
    Agent,
    Automaton,
    CoinGame,
    ContributionGame,
    Donation,
    GameWrapper,
    Gifts,
    Identified,
    MemoryOne,
    SettingError,
    Society,
    Trembling,
)
from pola_eqx.evaluation.classes import Dilemma, classes_of
from pola_eqx.evaluation.description import Describer
from pola_eqx.evaluation.responses import respond, views_of
from pola_eqx.networks.replay import replay_policy
from pola_eqx.strategies.classics import CLASSICS
from tests.helpers import KEY, slow
from tests.strategies.known import PLAYERS, REFERENCE

IPD = ContributionGame(rounds=20)
TWO_TATS = CLASSICS["tit_for_two_tats"]


@pytest.fixture(scope="module")
def describe():
    describer, views = Describer(IPD), views_of(IPD)
    return lambda strategy: describer.describe(Agent.scripted(IPD, strategy).policy, views)


@pytest.mark.parametrize("case", REFERENCE["memory_one"]["two_player"], ids=lambda x: x["name"])
def test_the_classes_are_the_known_ones(case):
    game = Dilemma(case["b"] - case["c"], -case["c"], case["b"], 0.0)
    found = classes_of(np.array(case["p"][:4], float), float(case["p"][4]), game, case["discount"])
    assert found.partner == (case["name"] in ("tft", "grim", "gtft_04"))
    assert found.rival == (case["name"] in ("alld", "extort"))
    assert found.zero_determinant == (case["zd_slope_baseline"] is not None)
    expected = case["zd_slope_baseline"] or [np.nan] * 2
    np.testing.assert_allclose([found.slope, found.baseline], expected, atol=1e-9)


def test_press_and_dysons_extortioner_takes_three_times_the_surplus():
    found = classes_of(np.array([11 / 13, 1 / 2, 7 / 26, 0]), 0.0, Dilemma(3.0, 0.0, 5.0, 1.0), 1.0)
    assert (found.slope, found.baseline) == pytest.approx((1 / 3, 1))


@pytest.mark.parametrize("name", ["grim", *map(slow, sorted(set(list(CLASSICS)[:8]) - {"grim"}))])
def test_a_classic_is_nearest_to_itself(name, describe):
    found = describe(name)
    assert found.nearest == name and found.distance < 1e-6


def test_an_agent_that_opens_by_defecting_is_far_from_tit_for_tat(describe):
    found = describe(MemoryOne([1, 0, 1, 0], first=0))
    assert (found.nearest, found.distance) == ("extortion", pytest.approx(0.05, abs=0.01))
    assert describe(MemoryOne([1, 1, 1, 1], first=0)).distance > 0.2


def test_a_table_is_read_exactly(describe):
    found = describe(MemoryOne([0.98, 0.3, 0.9, 0.35], first=0.95))
    np.testing.assert_allclose(found.chances, [0.35, 0.9, 0.3, 0.98, 0.95], atol=1e-6)
    assert (found.nearest, found.table_error, found.automaton) == ("generous_tit_for_tat", 0, None)


# D, C, C, and then always D if the co-player let the first defection pass, or else tit-for-tat.
PROBER = Automaton("DCCCDCD", after_c=[1, 2, 4, 5, 4, 5, 5], after_d=[1, 3, 6, 6, 4, 6, 6])


@pytest.mark.parametrize("name", ["Prober", *map(slow, ["TwoTitsForTat", "Fortress3"])])
def test_an_automaton_has_the_states_that_aalpy_finds(name, describe):
    found = describe({**PLAYERS, "Prober": PROBER}[name])
    assert len(found.automaton.actions) == REFERENCE["axelrod"]["moore_states_aalpy_2_0_0"][name]
    assert found.agreement == pytest.approx(1)


def test_a_gru_that_was_fitted_to_tit_for_two_tats_gives_its_three_states(describe):
    views, generator = views_of(IPD), np.random.default_rng(1)
    outcomes, chances = respond(TWO_TATS.policy(IPD), views, generator.integers(2, size=(20, 32)))
    gru, adam = GRU(IPD.observation_space, 2, hidden=8, key=KEY), optax.adam(0.03)

    def loss(gru):
        defect, cooperate = replay_policy(gru, views[outcomes])
        return -(chances * cooperate + (1 - chances) * defect).mean()

    def fit(carry, _):
        change, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return (eqx.apply_updates(carry[0], change), state), None

    (gru, _), _ = jax.lax.scan(fit, (gru, adam.init(gru)), length=200)
    found = describe(gru)
    assert found.automaton == TWO_TATS and 0.99 < found.agreement < 1
    assert found.nearest == "tit_for_two_tats" and found.table_error > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [2, 5])
def test_an_automaton_is_found_within_a_short_episode(rounds):
    game = ContributionGame(rounds=rounds)
    echo = Automaton("CD", after_c=[0, 0], after_d=[1, 1])
    found = Describer(game).describe(echo.policy(game), views_of(game))
    assert found.automaton == echo


@pytest.mark.slow
def test_a_classic_is_known_where_it_must_recall_its_own_action():
    game = ContributionGame(agents=3, rounds=5, observation="share")
    policy = Agent.scripted(game, "generous_tit_for_tat").policy
    found = Describer(game).describe(policy, views_of(game))
    assert found.nearest == "generous_tit_for_tat" and found.distance < 1e-6


def test_a_game_without_histories_is_refused():
    with pytest.raises(SettingError, match="two actions without masks, which CoinGame lacks"):
        views_of(CoinGame())


class Inverted(GameWrapper):
    def observe(self, state):
        return 1 - self.game.observe(state)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (CoinGame, "two actions without masks, which CoinGame lacks"),
        (lambda: Gifts(IPD, 1), "two actions without masks, which Gifts lacks"),
        (lambda: Inverted(IPD), "Inverted has no histories"),
        (lambda: Society(Donation(), 2), "Society has no histories"),
    ],
)
def test_a_wrapper_is_not_blamed_for_what_it_wraps(make, message):
    with pytest.raises(SettingError, match=message):
        views_of(Identified(Trembling(make(), 0.1), 2))
