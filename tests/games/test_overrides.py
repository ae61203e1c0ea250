"""Each method of a game runs under wrappers, and a subclass keeps what the manual promises."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    Categorical,
    Chicken,
    ChickenCoop,
    CoinGame,
    ContributionGame,
    Exact,
    Game,
    Gaussian,
    Gifts,
    Hierarchy,
    Identified,
    Lineup,
    MatrixGame,
    Negotiation,
    ObservationSpace,
    RandomMatrixGame,
    Sampled,
    SettingError,
    SocialDilemma,
    Society,
    Tandem,
    Transition,
    Trembling,
    Trust,
    evaluate,
    probe,
)
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.evaluation.scores import scoring_of
from pola_eqx.games.base import Unconditional
from pola_eqx.games.wrappers.base import GameWrapper
from pola_eqx.strategies.classics import known_strategies, scripted_strategy
from tests.helpers import KEY, population_for

COOPERATORS = Lineup(Unconditional(1, 2), tree_broadcast(Unconditional(1, 2), 1), 0)


def wrapped(game):
    """Inside each wrapper, with one over the other, and none of them changing a result."""
    return Trembling(Identified(GameWrapper(game), 2), 0.0)


def subclass(parent, **members):
    return type("Own", (parent,), members)


def constant(value):
    return lambda self, *arguments: value


def exact_rewards(game):
    play = eqx.filter_jit(Exact().play)(game, COOPERATORS, KEY)
    return play.per_round(play.rewards).tolist()


def first_round(game):
    return game.step(game.reset(KEY), jnp.ones(2, int), KEY)


def first_seen(game):
    return float(game.observe(game.reset(KEY))[0, 0])


def cooperators_scoring(game):
    return scoring_of(game, population_for(ContributionGame()), KEY, Exact())


def drawn(game):
    found = []
    game.figures()["own.png"](found, {})
    return found


class Seated(ContributionGame):
    bonus: jax.Array = eqx.field(default_factory=lambda: jnp.zeros(2))

    def at_table(self, identities):
        return eqx.tree_at(lambda game: game.bonus, self, identities.astype(float))

    def rewards(self, actions):
        return self.bonus


SEVENS = jnp.full(2, 7.0)
# The members of a subclass, how to see their effect, and what should be seen.
HOOKS = {
    "rewards": ({"rewards": constant(SEVENS)}, lambda g: first_round(g).rewards[0], 7),
    "rewards, exact": ({"rewards": constant(SEVENS)}, exact_rewards, [7, 7]),
    "step": (
        {"step": lambda self, state, actions, key: Transition(state, SEVENS)},
        lambda game: first_round(game).rewards[0],
        7,
    ),
    "reset": ({"reset": constant(jnp.ones(2, int))}, first_seen, 1),
    "reset, probed": (
        {"reset": constant(jnp.ones(2, int))},
        lambda game: game.observe_history("start")[0, 0],
        1,
    ),
    "observe": ({"observe": constant(jnp.full((2, 2), 7.0))}, first_seen, 7),
    "observe, exact": (
        {"observe": constant(jnp.full((2, 2), 7.0))},
        lambda game: game.chain().observations[..., 0].ravel().tolist(),
        [7] * 10,
    ),
    "chain": (
        {"chain": lambda self: ContributionGame(factor=8).chain(), "step": Tandem.step},
        exact_rewards,
        [7, 7],
    ),
    "scripted": (
        {"scripted": constant({"own": Unconditional(0, 2)})},
        lambda game: game.scripted().keys() == {"own"},
        True,
    ),
    "symmetric": ({"symmetric": np.False_}, lambda game: not game.symmetric, True),
    "population_size": ({"population_size": np.int64(2)}, lambda game: game.population_size, 2),
    "picture": (
        {"picture": lambda self, seen: jnp.zeros((*seen.shape, 3))},
        lambda game: game.picture(game.observe(game.reset(KEY))).shape,
        (2, 2, 3),
    ),
    "observe_history": (
        {"observe_history": constant(jnp.full((1, 2), 7.0))},
        lambda game: game.observe_history("anything")[0, 0],
        7,
    ),
    "scores": (
        {"scores": constant({"own": SEVENS})},
        lambda game: game.scores(cooperators_scoring(ContributionGame()))["own"][0],
        7,
    ),
    "figures": (
        {"figures": constant({"own.png": lambda figure, scorings: figure.append(7)})},
        drawn,
        [7],
    ),
}


@pytest.mark.parametrize("hook", HOOKS)
def test_an_override_runs(hook):
    members, look, expected = HOOKS[hook]
    game = wrapped(subclass(ContributionGame, **members)(observation="share"))
    assert look(game) == pytest.approx(expected, rel=1e-4)


def test_the_inner_game_is_told_who_plays():
    table = wrapped(Seated()).at_table(jnp.array([1, -1]))
    assert first_round(table).rewards.tolist() == [1, -1]


INNER = {"game": ContributionGame()}
TABLES = {"payoffs": "chicken", "high_payoffs": "stag_hunt"}


@pytest.mark.parametrize(
    ("parent", "settings", "methods"),
    [
        (ContributionGame, {"observation": "share"}, ["reset", "step"]),
        (MatrixGame, {"payoffs": "chicken"}, ["reset", "step"]),
        (Tandem, {}, ["reset", "step"]),
        (Chicken, {}, ["reset", "step"]),
        (GameWrapper, INNER, ["reset", "observe", "step"]),
        (Identified, INNER | {"population": 3}, ["observe"]),  # which its parent replaces too
    ],
)
def test_exact_values_refuse_what_they_would_skip(parent, settings, methods):
    for method in methods:
        with pytest.raises(SettingError, match=f"would skip Own.{method}"):
            subclass(parent, **{method: constant(None)})(**settings).chain()


@pytest.mark.parametrize(("parent", "settings"), [(GameWrapper, INNER), (RandomMatrixGame, TABLES)])
def test_probes_refuse_what_they_would_skip(parent, settings):
    for method in ("reset", "observe", "step"):
        with pytest.raises(SettingError, match=rf"would skip Own\.{method}"):
            subclass(parent, **{method: constant(None)})(**settings).observe_history("start")


def test_the_parents_chain_still_uses_a_subclasss_rewards():
    class Own(ContributionGame):
        def rewards(self, actions):
            return SEVENS

        def step(self, state, actions, key):
            return super().step(state, actions, key)

        def chain(self):
            return super().chain()

    assert exact_rewards(Own(observation="share")) == pytest.approx([7, 7], rel=1e-4)


def test_a_wrappers_actions_and_its_distribution_follow_each_other():
    more = subclass(GameWrapper, actions=property(constant(3)))(**INNER)
    continuous = subclass(GameWrapper, action_distribution=property(constant(Gaussian(2))))(**INNER)
    assert (more.action_distribution, continuous.actions) == (Categorical(3), 4)


@pytest.mark.parametrize(
    ("parent", "settings", "kept"),
    [
        (ContributionGame, {}, ["always_defect", "always_cooperate"]),
        (RandomMatrixGame, TABLES, ["always_defect", "always_cooperate"]),
        (Negotiation, {}, ["always_defect"]),
        (CoinGame, {}, []),
        (GameWrapper, INNER, []),
        (Identified, INNER | {"population": 2}, []),
    ],
)
def test_strategies_that_read_observations_are_not_offered_for_others(parent, settings, kept):
    assert list(subclass(parent, observe=constant(None))(**settings).scripted()) == kept
    vouched = subclass(parent, observe=constant(None), scripted=lambda self: parent.scripted(self))
    assert len(vouched(**settings).scripted()) == len(parent(**settings).scripted()) > len(kept)


@pytest.mark.parametrize(
    ("parent", "settings"),
    [
        (ContributionGame, {}),
        (MatrixGame, {"payoffs": "chicken"}),
        (SocialDilemma, {}),
        (Chicken, {}),
        (CoinGame, {}),
    ],
)
def test_symmetry_follows_the_rewards(parent, settings):
    def with_bonus(*bonus):
        def rewards(self, *arguments):
            return parent.rewards(self, *arguments) + jnp.array(bonus)

        return subclass(parent, rewards=rewards)(**settings)

    assert with_bonus(1.0, 1.0).symmetric and not with_bonus(1.0, 0.0).symmetric


def test_found_tit_for_tat_is_judged_by_the_games_own_rewards():
    def rewards(self, actions):
        return ContributionGame.rewards(self, actions) - 5

    game = wrapped(subclass(ContributionGame, rewards=rewards)())
    population = population_for(game, critic=None)
    rows = jnp.arange(game.observation_space.count) % 5
    cooperates = jnp.array([-9.0, 9, -9, 9, 9])[rows]  # after DD, DC, CD, CC and at the start
    table = jnp.stack([-cooperates, cooperates], axis=1)
    population = eqx.tree_at(lambda p: p.agents.policy.table, population, tree_broadcast(table, 2))
    assert evaluate(game, population, KEY, estimator=Exact())["found_tft"].tolist() == [1, 1]
    probed = eqx.filter_jit(probe)(game, population, ["DC"])
    np.testing.assert_allclose(probed["DC"], 1, atol=1e-6)


def test_hawk_rates_follow_a_subclasss_observations():
    def observe(self, state):  # the agent after one's partner
        return jnp.roll(ChickenCoop.observe(self, state), 1, axis=1)

    game = subclass(ChickenCoop, observe=observe)(agents=4, rounds=2)
    population = population_for(game)
    hawk = np.random.default_rng(0).integers(0, 2, (4, 4))
    tables = jnp.array(np.stack([hawk, 1 - hawk], axis=-1) * 50.0)
    population = eqx.tree_at(lambda p: p.agents.policy.table, population, tables)
    rates = eqx.filter_jit(game.hawk_rates)(scoring_of(game, population, KEY, Sampled(batch=3)))
    np.testing.assert_array_equal(rates, np.roll(hawk, -1, axis=1) * (1 - np.eye(4)))


WRAPPERS = [
    (GameWrapper, {}),
    (Trembling, {"chance": 0.1}),
    (Identified, {"population": 2}),
    (Gifts, {"amount": 1}),
]


@pytest.mark.parametrize(("parent", "settings"), WRAPPERS)
@pytest.mark.parametrize("method", ["reset", "observe", "step", "action_masks"])
def test_a_wrapper_has_the_inner_scores_only_if_it_vouches_for_them(parent, settings, method):
    def own(**members):
        passed_on = {method: lambda self, *arguments: getattr(parent, method)(self, *arguments)}
        return subclass(parent, **passed_on, **members)(inner, **settings)

    def scores(game):
        return eqx.filter_eval_shape(game.scores, scoring).keys()

    members = {"scores": constant({"own": SEVENS}), "figures": constant({"own.png": print})}
    plain = parent(inner := subclass(ContributionGame, **members)(), **settings)
    scoring = eqx.filter_eval_shape(scoring_of, plain, population_for(plain), KEY, Sampled(batch=3))
    vouched = own(inner_scoring=lambda self, scoring: parent.inner_scoring(self, scoring))
    assert scores(plain) == scores(vouched) == {"own"} and list(vouched.figures()) == ["own.png"]
    assert not scores(own()) and not own().figures()


def test_a_hierarchy_is_refused_where_a_wrapper_may_have_changed_it():
    game = subclass(GameWrapper, observe=lambda self, state: self.game.observe(state))(Chicken())
    with pytest.raises(SettingError, match=r"would skip Own\.observe"):
        Hierarchy.of(game, population_for(game), KEY)


@pytest.mark.parametrize(("parent", "settings"), [*WRAPPERS, (Society, {"agents": 4})])
def test_rewards_that_would_never_be_paid_are_refused(parent, settings):
    with pytest.raises(TypeError, match=r"Own\.rewards would never be called"):
        subclass(parent, rewards=constant(SEVENS))(**INNER, **settings)

    def step(self, state, actions, key):
        return Transition(state, self.rewards(actions))

    paying = subclass(parent, rewards=constant(SEVENS), step=step)(**INNER, **settings)
    assert first_round(paying).rewards.tolist() == [7, 7]


class Hesitant(ContributionGame):
    def step(self, state, actions, key):
        return super().step(state, actions * jax.random.bernoulli(key, 0.9, actions.shape), key)


class Flipping(GameWrapper):
    def step(self, state, actions, key):
        return super().step(state, 1 - actions, key)


def test_strategies_survive_a_step_that_trembles_but_none_that_renames_the_actions():
    assert {"tit_for_tat", "grim"} <= known_strategies(Hesitant()).keys()
    for inner in (Hesitant(), Trembling(Chicken(), 0.1), Society(ContributionGame(), 4)):
        assert known_strategies(inner) and not known_strategies(Flipping(inner))


def test_no_strategy_survives_actions_that_are_renamed_in_a_later_turn():
    def step(self, state, actions, key):
        return Trust.step(self, state, actions.at[1].set(1 - actions[1]), key)

    assert not subclass(Trust, step=step)().scripted()


def test_no_strategy_survives_actions_that_an_array_may_rename():
    class Switched(ContributionGame):
        flips: jax.Array = eqx.field(converter=jnp.asarray, kw_only=True)

        def step(self, state, actions, key):
            return super().step(state, jnp.where(self.flips, 1 - actions, actions), key)

    assert not known_strategies(Switched(flips=True))


def test_found_tit_for_tat_is_left_out_where_probes_are_lost():
    game = subclass(ContributionGame, action_distribution=property(constant(Categorical(2))))()
    scores = eqx.filter_eval_shape(evaluate, game, population_for(game), KEY)
    assert "vs_tit_for_tat" in scores and "found_tft" not in scores


def test_strategies_that_read_nothing_survive_a_larger_state():
    class Counting(ContributionGame):
        def reset(self, key):
            return super().reset(key), 0

        def observe(self, state):
            return super().observe(state[0])

        def step(self, state, actions, key):
            result = super().step(state[0], actions, key)
            return Transition((result.state, state[1] + 1), result.rewards, metrics=result.metrics)

    assert list(Counting().scripted()) == ["always_defect", "always_cooperate"]
    assert eqx.filter_jit(lambda game: len(game.scripted()))(Counting(agents=3)) == 2
    flipped = subclass(Counting, step=lambda self, s, a, key: Counting.step(self, s, 1 - a, key))
    assert not flipped().scripted()


def test_a_subclass_with_another_kind_of_action_has_no_strategies():
    def step(self, state, actions, key):
        return Transition((actions[:, 0] > 0).astype(int), actions[:, 0])

    distribution = property(constant(Gaussian(1)))
    assert not subclass(ContributionGame, step=step, action_distribution=distribution)().scripted()


def test_an_own_games_claims_end_with_its_rules_too():
    class Abstract(Game):
        symmetric = True

        def scripted(self):
            return {"first": Unconditional(0, 2)}

    class Whole(Abstract):
        observation_space = ObservationSpace(1, 1, [0], [[1.0]])
        actions = 2
        reset = constant(jnp.zeros(()))
        observe = constant(jnp.ones((2, 1)))

        def step(self, state, actions, key):
            return Transition(state, self.pay(actions))

        def pay(self, actions):
            return actions

    def claims(game):
        return game.symmetric, bool(game.scripted()), bool(game.observation_space.listing)

    assert claims(Whole()) == (True, True, True)
    assert claims(subclass(Whole, observe=constant(jnp.eye(2, 1)))()) == (False, False, False)
    assert not subclass(Whole, pay=constant(jnp.arange(2)))().symmetric


def test_a_space_that_is_built_on_the_parents_has_no_outdated_listing():
    space = property(lambda self: ContributionGame.observation_space.fget(self))
    game = subclass(ContributionGame, observe=constant(None), observation_space=space)()
    assert ContributionGame().observation_space.listing and not game.observation_space.listing


def test_a_subclass_with_void_and_kept_claims_can_be_sent_to_another_process():
    cloudpickle = pytest.importorskip("cloudpickle")

    class Own(ContributionGame, keeps=["symmetric"]):
        def observe(self, state):
            return -super().observe(state)

    game = cloudpickle.loads(cloudpickle.dumps(Own()))
    assert game.symmetric and "tit_for_tat" not in game.scripted()


class Unlucky(ContributionGame):
    chance: jax.Array = eqx.field(default=1.0, converter=jnp.asarray)

    def step(self, state, actions, key):
        flips = jax.random.uniform(key, actions.shape) < self.chance
        return super().step(state, jnp.where(flips, 1 - actions, actions), key)


class SecretlyReversed(ContributionGame):
    def step(self, state, actions, key):
        result = super().step(state, 1 - actions, key)
        return Transition(actions, result.rewards, metrics=result.metrics)


@pytest.mark.parametrize("game", [Unlucky, SecretlyReversed])
def test_no_strategy_survives_a_reversal_that_the_state_does_not_show_at_zero(game):
    with pytest.raises(SettingError, match=rf"{game.__name__}\.step .* keeps="):
        scripted_strategy(game(), "always_defect")


def test_strategies_survive_an_own_helper_unless_it_changes_the_play():
    class Own(ContributionGame, keeps=["scripted"]):
        def played(self, actions):
            return actions

        def bonus(self):
            return 0.0

        def step(self, state, actions, key):
            result = super().step(state, self.played(actions), key)
            return Transition(result.state, result.rewards + self.bonus(), metrics=result.metrics)

    class Richer(Own):
        def bonus(self):
            return 1.0

    class Reversed(Own):
        def played(self, actions):
            return 1 - actions

    assert "tit_for_tat" in Richer().scripted()
    assert not Reversed().scripted()


def test_a_claim_that_is_a_field_ends_too():
    class Fair(ContributionGame):
        symmetric: bool = eqx.field(default=True, static=True)

    class Unfair(Fair):
        def step(self, state, actions, key):
            return super().step(state, actions, key)

    assert Fair().symmetric
    assert not Unfair().symmetric and not jax.tree.map(lambda x: x, Unfair()).symmetric
