"""Every built-in game and distribution, with each rule replaced in turn: a claim is void or true.

The classes, their rules and their claims are all discovered. A new rule fails here until it has a
replacement below, and a new claim until it has a test.
"""

import contextlib
import importlib.util
import inspect
import operator
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    MLP,
    Categorical,
    Composite,
    ContributionGame,
    Distribution,
    Game,
    Gaussian,
    JaxMARL,
    Lineup,
    Sampled,
    SettingError,
    Tandem,
    Transition,
)
from pola_eqx.core.definitions import library_definitions
from pola_eqx.core.overrides import _declarations
from pola_eqx.games.chain import total_of
from pola_eqx.games.repeated.histories import play_history
from pola_eqx.games.shapes import checked_masks, checked_observations, random_actions
from pola_eqx.games.symmetry import asymmetries
from pola_eqx.networks.base import checked_call
from pola_eqx.networks.context import Context
from tests.helpers import KEY, population_for

ROUNDS = 3
# For the arguments that have no default.
ARGUMENTS = {
    "game": ContributionGame(rounds=ROUNDS),
    "payoffs": "stag_hunt",
    "high_payoffs": "snowdrift",
    "population": 3,
    "agents": 4,
    "name": "coin_game",
    "parts": {"move": Categorical(3), "force": Gaussian(1, low=0, high=1)},
    "chance": 0.0,
    **dict.fromkeys(["amount", "fine", "cost", "symbols", "count", "size"], 2),
}
QUICK = {"ContributionGame", "Categorical"}


def built_in(base):
    classes = [each for each in library_definitions().values() if inspect.isclass(each)]
    return [each for each in classes if issubclass(each, base) and not inspect.isabstract(each)]


def make(cls):
    parameters = inspect.signature(cls).parameters.values()
    return cls(**{x.name: ARGUMENTS[x.name] for x in parameters if x.default is x.empty})


def rules_of(cls):
    members = {name: inspect.getattr_static(cls, name) for name in dir(cls) if name[0] != "_"}
    methods = [
        name for name, x in members.items() if inspect.isfunction(x) or isinstance(x, property)
    ]
    return [name for name in methods if name not in _declarations(cls)]


def claims_of(cls):
    found = _declarations(cls)
    return [name for name in found if next(iter(found[name].values())).is_claim]


def replacing(original, changes):
    """`original` as a subclass, in which `change(original, *arguments)` replaces each rule."""
    parent = type(original)

    def member(rule, change):
        def method(self, *arguments):
            return change(as_instance_of(parent, self), *arguments)

        is_property = isinstance(inspect.getattr_static(parent, rule), property)
        return property(method) if is_property else method

    members = {rule: member(rule, change) for rule, change in changes.items()}
    return as_instance_of(type("Own", (parent,), members), original)


def as_instance_of(cls, module):
    copy = object.__new__(cls)
    vars(copy).update(vars(module))
    return copy


def unchanged(rule):
    def call(original, *arguments):
        member = getattr(original, rule)
        return member(*arguments) if arguments else member

    return call


def case(cls, *more):
    marks = [] if cls.__name__ in QUICK else [pytest.mark.slow]
    if cls is JaxMARL and not importlib.util.find_spec("jaxmarl"):
        marks.append(pytest.mark.skip("jaxmarl is not installed"))
    return pytest.param(cls, *more, id="-".join([cls.__name__, *more]), marks=marks)


def assert_close(first, second):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), first, second)


# Replacements for a game's rules. Each favours a seat, or changes what something means.


def other_action(action):
    """Swap 0 and 1, or halve a real number."""
    return jax.tree.map(
        lambda x: x / 2 if eqx.is_inexact_array(x) else jnp.where(x < 2, 1 - x, x), action
    )


def by_seat(game):
    return 1.0 + jnp.arange(game.agents)


def start_a_round_later(game, key):
    state = game.reset(key)
    if isinstance(game, Tandem):
        return state
    return game.step(state, random_actions(game, checked_masks(game, state), key), key).state


def pay_by_seat(game, state, actions, key):
    result = game.step(state, actions, key)
    return Transition(result.state, result.rewards + by_seat(game), result.done, result.metrics)


def forbid_a_seat_an_action(game, state):
    def mask(part):
        if isinstance(part, Composite):
            return {name: mask(each) for name, each in part.parts}
        flags = part.count if isinstance(part, Categorical) else part.size
        return jnp.ones((game.agents, flags), bool).at[0, 0].set(False)

    return mask(game.action_distribution)


def with_other_actions(game):
    change = {"action": lambda original, sample: other_action(original.action(sample))}
    return replacing(game.action_distribution, change)


GAME_CHANGES = {
    "reset": [start_a_round_later],
    "observe": [lambda game, s: checked_observations(game, s)[:, ::-1] * by_seat(game)[:, None]],
    "step": [pay_by_seat, lambda game, s, actions, key: game.step(s, other_action(actions), key)],
    "rewards": [lambda game, *arguments: game.rewards(*arguments) * by_seat(game)],
    "action_masks": [forbid_a_seat_an_action],
    "action_distribution": [with_other_actions],
    "actions": [lambda game: game.actions],
    "at_table": [lambda game, identities: game.at_table(identities[::-1])],
}


# Tests of a game's claims. Each is given the subclass, and the game that it was made from.


def play(game, policy, start, masks_of):
    """Each round's state and metrics, when every seat follows `policy`."""
    state, memories, record = start, [policy.initial_memory()] * game.agents, []
    for key in jax.random.split(KEY, ROUNDS):
        seen, outputs = checked_observations(game, state), []
        for seat in range(game.agents):
            memories[seat], own = checked_call(policy, memories[seat], seen[seat], Context())
            outputs.append(own)
        actions = random_actions(game, checked_masks(masks_of, state), key, jnp.stack(outputs))
        result = game.step(state, actions, key)
        record.append((state := result.state, result.metrics))
    return record


def strategies_play_as_they_did(own, original, offered="scripted"):
    for name, strategy in getattr(own, offered)().items():
        start = own.reset(KEY)
        assert_close(
            play(own, strategy, start, own), play(original, original.scripted()[name], start, own)
        )


def random_play(game):
    """Each round's observations, and the samples that were drawn from them."""
    state, distribution = game.reset(KEY), game.action_distribution
    for key in jax.random.split(KEY, 2 * ROUNDS):
        samples = random_actions(game, checked_masks(game, state), key)
        yield checked_observations(game, state), samples
        state = game.step(state, jax.vmap(distribution.action)(samples), key).state


def the_listing_has_what_is_seen(own, original):
    if listing := own.observation_space.listing:
        assert all(tuple(row) in listing for seen, _ in random_play(own) for row in seen.tolist())


def the_reader_tells_what_was_played(own, original):
    read, last = own._last_round_reader, None
    for seen, samples in random_play(own) if read else ():
        told = jax.vmap(read)(seen)
        assert (told.is_start == (last is None)).all()
        assert last is None or ((told.own == last) & (told.cooperators == last.sum())).all()
        last = samples


def the_chain_has_the_first_round(own, original):
    try:
        chain = own.chain()
    except SettingError:
        return
    start = own.reset(KEY)
    assert own.action_masks(start) is None
    assert_close(chain.observations[:, -1], own.observe(start))
    if isinstance(own, Tandem):  # which cannot be played
        return
    seats, samples = jnp.arange(own.agents), jnp.arange(own.agents) % 2
    certain = 50 * (jax.nn.one_hot(samples, 2) - 1)
    log_policy = jnp.tile(certain[..., None], (1, 1, chain.observations.shape[1]))
    total = total_of(chain, seats, log_policy)
    result = own.step(start, jax.vmap(own.action_distribution.action)(samples), KEY)
    rewards = jax.vmap(chain.rewards, (0, 0, None))(seats, log_policy, total)
    assert_close(rewards[:, -1], result.rewards)
    reached = chain.transitions(total)[-1].argmax()
    assert_close(chain.observations[:, reached], own.observe(result.state))


def probes_show_what_play_would(own, original):
    with contextlib.suppress(SettingError):
        seen = own.observe_history("CD DD")
        shown = slice(-1 if "levels" in vars(own) else None)  # but for a draw, which a probe fixes
        assert_close(seen[:, shown], play_history(own, "CD DD")[:, shown])


def the_picture_is_of_the_state(own, original):
    state = own.reset(KEY)
    if (picture := own.picture(checked_observations(own, state))) is not None:
        assert_close(picture, original.picture(original.observe(state)))


def seats_are_alike(own, original):
    if own.symmetric and not isinstance(own, Tandem):
        assert not asymmetries(own, ROUNDS)


def play_is_as_it_was(own, original):
    assert_close(list(random_play(own)), list(random_play(original)))


def only_the_rewards_differ(own, original):
    if own._is_plain:
        play_is_as_it_was(own, original)
        actions = jnp.arange(own.agents) % 2
        assert_close(own.step(own.reset(KEY), actions, KEY).rewards, own.rewards(actions))


def inner_scores_are_refused_or_of_the_same_play(own, original):
    if inspect.getattr_static(type(own), "inner_scoring") is inspect.getattr_static(
        type(original), "inner_scoring"
    ):
        return play_is_as_it_was(own, original)
    with pytest.raises(SettingError, match=r"would skip Own\."):
        own.inner_scoring(None)
    assert not own.figures()


GAME_CLAIMS = {
    "observation_space": the_listing_has_what_is_seen,
    "symmetric": seats_are_alike,
    "_pays_seats_alike": None,  # is read only by `symmetric`
    "chain": the_chain_has_the_first_round,
    "_smallest_chain": None,  # and this only by `chain`
    "scripted": strategies_play_as_they_did,
    "_open_loop_strategies": lambda *x: strategies_play_as_they_did(*x, "_open_loop_strategies"),
    "_last_round_reader": the_reader_tells_what_was_played,
    "_is_plain": only_the_rewards_differ,
    "observe_history": probes_show_what_play_would,
    "picture": the_picture_is_of_the_state,
    "inner_scoring": inner_scores_are_refused_or_of_the_same_play,
}
GAMES = built_in(Game)


def test_the_discovery_finds_games_wrappers_and_their_rules():
    assert {"Trust", "Society", "Messages"} <= {cls.__name__ for cls in GAMES}
    assert set(rules_of(ContributionGame)) == GAME_CHANGES.keys()
    assert {name for cls in GAMES for name in claims_of(cls)} == GAME_CLAIMS.keys()


@pytest.mark.parametrize(("cls", "rule"), [case(x, rule) for x in GAMES for rule in rules_of(x)])
def test_a_games_claims_are_void_or_true(cls, rule):
    original = make(cls)
    for change in GAME_CHANGES[rule]:
        own = replacing(original, {rule: change})
        for name in claims_of(cls):
            if GAME_CLAIMS[name]:
                GAME_CLAIMS[name](own, original)


@pytest.mark.parametrize("cls", [case(cls) for cls in GAMES])
def test_a_game_that_only_calls_its_parent_plays_the_same_and_keeps_its_strategies(cls):
    original, rules = make(cls), rules_of(cls)
    for rule in set(rules) - {"observe", "actions"}:
        own = replacing(original, {rule: unchanged(rule)})
        assert own.scripted().keys() == original.scripted().keys(), rule
    if cls is not Tandem:
        own = replacing(original, {rule: unchanged(rule) for rule in rules})
        lineup = Lineup.of(
            population_for(original, critic=None, policy=partial(MLP, hidden=2)).agents.policy
        )
        parts = operator.attrgetter("rewards", "actions", "log_policy", "observations", "metrics")
        run = eqx.filter_jit(lambda game: parts(Sampled(batch=3).play(game, lineup, KEY)))
        assert_close(run(own), run(original))


@pytest.mark.parametrize("cls", [case(cls) for cls in GAMES])
def test_a_class_that_vouches_for_its_claims_has_them_again(cls):
    original = make(cls)
    public = [name for name in claims_of(cls) if name[0] != "_"]
    own = type("Own", (cls,), {"step": lambda *_: None}, keeps=public)
    own = as_instance_of(own, original)
    assert own.symmetric == original.symmetric
    assert own.scripted().keys() == original.scripted().keys()


# Distributions


def scaled(rule):
    return lambda original, *arguments: 0.5 * getattr(original, rule)(*arguments) + 1


DISTRIBUTION_CHANGES = {
    "outputs": unchanged("outputs"),
    "parameters": lambda original, outputs, mask: original.parameters(-outputs, mask),
    "sample": lambda original, *arguments: other_action(original.sample(*arguments)),
    "action": lambda original, sample: other_action(original.action(sample)),
    **{rule: scaled(rule) for rule in ("log_probability", "divergence", "entropy")},
}
DISTRIBUTIONS = built_in(Distribution)
TESTED_BELOW = {"outputs_for", "_samples_are_actions", "_round_samples", "_sample_with"} | {
    f"_batch_{name}" for name in ("parameters", "log_probability", "divergence", "entropy", "noise")
}


def batch_of_one(tree, axis=0):
    return jax.tree.map(lambda x: jnp.expand_dims(x, (axis, axis + 1)), tree)


@pytest.mark.parametrize("is_changed", [True, False], ids=["changed", "unchanged"])
@pytest.mark.parametrize(
    ("cls", "rule"), [case(x, rule) for x in DISTRIBUTIONS for rule in rules_of(x)]
)
def test_a_distributions_claims_are_void_or_true(cls, rule, is_changed):
    assert set(claims_of(cls)) == TESTED_BELOW
    original = make(cls)
    own = replacing(original, {rule: DISTRIBUTION_CHANGES[rule] if is_changed else unchanged(rule)})
    plain = own if is_changed else original
    first, second = jax.random.normal(KEY, (2, own.outputs))
    p, q = plain.parameters(first, None), plain.parameters(second, None)
    sample, batch = plain.sample(p, KEY), batch_of_one(p, 1)
    assert_close(own._batch_parameters(batch_of_one(first, 1), None), batch)
    assert_close(own._batch_entropy(batch), plain.entropy(p))
    assert_close(own._batch_divergence(batch, batch_of_one(q, 1)), plain.divergence(p, q))
    expected = plain.log_probability(p, sample)
    assert_close(own._batch_log_probability(batch, batch_of_one(sample)), expected)
    if own._samples_are_actions:
        assert_close(plain.action(sample), sample)

    action = original.action(original.sample(q, KEY))
    certain, noise = original.outputs_for(action), own._batch_noise(1, 1, 1, KEY)[0]
    drawn = own._round_samples(certain[None, :, None], None, noise)
    if rule != "parameters" or cls is Categorical:  # which would widen a density
        assert_close(drawn, batch_of_one(plain.sample(plain.parameters(certain, None), KEY)))
    with contextlib.suppress(NotImplementedError):
        assert_close(plain._draw(own.outputs_for(action), None, KEY), action)
