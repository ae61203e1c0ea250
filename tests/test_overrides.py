"""Every public hook reaches the result of an update, and `improve` does so under every wrapper.

An override here multiplies its parent's result by a number of its own. The update is traced, all
that its result does not depend on is removed, and that number must be among what is left.
"""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import pytest
from jax.extend.core import Literal, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from pola_eqx import (
    GRU,
    LOLA,
    LOQA,
    MLP,
    POLA,
    PPO,
    SOS,
    AdvantageAlignment,
    Agent,
    ContributionGame,
    Exact,
    Frozen,
    LookAhead,
    Modelling,
    Naive,
    PerAgent,
    Pool,
    Population,
    Preconditioned,
    ResponseShaping,
    Sampled,
    SelfPlay,
    SettingError,
    Tabular,
)
from tests.helpers import KEY

MARKS = {}


def marking(parent, hooks):
    """A subclass of `parent` whose `hooks` leave their marks."""

    def override(hook):
        mark = MARKS.setdefault(hook, 1 + (2 * len(MARKS) + 1) / 1024)

        def scaled(leaf):
            is_number = eqx.is_array(leaf) and leaf.dtype.kind in "fi"
            return (leaf * mark).astype(leaf.dtype) if is_number else leaf

        def method(self, *arguments, **keywords):
            return jax.tree.map(scaled, getattr(parent, hook)(self, *arguments, **keywords))

        return method

    return type("Own", (parent,), {hook: override(hook) for hook in hooks})


def constants_in(jaxpr):
    for equation in jaxpr.eqns:
        yield from (float(v.val) for v in equation.invars if is_scalar_literal(v))
        for inner in jaxprs_in_params(equation.params):
            yield from constants_in(inner)


def is_scalar_literal(variable):
    is_scalar = isinstance(variable, Literal) and variable.aval.shape == ()
    return is_scalar and variable.aval.dtype != jax.dtypes.float0  # an integer's tangent


@dataclasses.dataclass
class Setup:
    """What makes a game, its agents and their rule."""

    rule: object = Naive
    estimator: object = partial(Sampled, batch=4)
    game: object = ContributionGame
    policy: object = Tabular
    critic: object = Tabular

    def learner(self, **settings):
        return self.rule(estimator=self.estimator(), **settings)


def modelling(setup):
    return Modelling(setup.learner(), policy=Tabular, critic=setup.critic, batches=1)


# The size of the population, in a game for two, and its learner.
WRAPPERS = {
    "alone": (2, Setup.learner),
    "turns": (2, lambda s: s.learner(order="turns")),
    "groups": (2, lambda s: PerAgent([Frozen(), s.learner()])),
    "rates": (2, lambda s: PerAgent([s.learner(outer_rate=rate) for rate in (0.1, 0.2)])),
    "self-play": (2, lambda s: SelfPlay(s.learner(), past_selves=2)),
    "modelling": (2, modelling),
    "pool": (3, Setup.learner),
    "past": (3, lambda s: Pool(s.learner(), past=1, scripted={"always_defect": 1}, trembles=0.1)),
}


def hooks_that_count(setup, wrapper):
    agents, make_learner = WRAPPERS[wrapper]
    game, learner = setup.game(rounds=3), make_learner(setup)

    def update(key):
        population = Population.create(
            game,
            policy=setup.policy,
            critic=setup.critic,
            action_values=setup.learner().action_values,
            count=agents,
            key=key,
        )
        population, _ = learner.step(game, learner.init(game, population, key), key)
        return eqx.filter(population, eqx.is_array)

    jaxpr = jax.make_jaxpr(update)(KEY).jaxpr
    constants = set(constants_in(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]))
    return {hook for hook, mark in MARKS.items() if mark in constants}


def own_rule(parent, hooks, **settings):
    return Setup(rule=partial(marking(parent, hooks), **settings))


def own_estimator(parent, hooks, rule=Naive, **settings):
    critic = None if parent is Exact else Tabular
    return Setup(rule, partial(marking(parent, hooks), **settings), critic=critic)


def own_policy(parent, hooks, rule=Naive, **settings):
    return Setup(rule, policy=partial(marking(parent, hooks), **settings))


def own_critic(parent, hooks, **settings):
    return Setup(critic=partial(marking(parent, hooks), **settings))


def own_game(hooks, rule=Naive):
    return Setup(rule, game=marking(ContributionGame, hooks))


def case(name, make, hooks, under=("alone",)):
    return [pytest.param(make, hooks.split(), x, id=f"{name}: {hooks}: {x}") for x in under]


pola = partial(own_rule, POLA, inner_steps=1, outer_steps=2)
SHARED = "initial_state make_optimizer"
LOSSES = "policy_loss inner_loss outer_loss"
ACTOR_CRITIC = f"{SHARED} exploring estimate scaled shaped surrogate_loss critic_losses"

# Hooks share a row unless one of them turns off a fast path that could skip another.
CASES = [
    *case("POLA", pola, f"{SHARED} {LOSSES} divergence objective inner_loop outer_loop"),
    *case("POLA", pola, "improve", under=["alone", "pool", "past"]),
    *case("POLA", pola, "improve_in_pool", under=["alone", "self-play", "past"]),
    *case("POLA", pola, "inner_loss"),
    *case("LOLA", partial(own_rule, LOLA), f"{SHARED} {LOSSES} objective improve"),
    *case("LOLA", partial(own_rule, LOLA, form="taylor"), LOSSES),
    *case("LookAhead", partial(own_rule, LookAhead), f"{LOSSES} objective"),
    *case("SOS", partial(own_rule, SOS), f"{LOSSES} objective improve"),
    *case("PPO", partial(own_rule, PPO, exploration=0.1), ACTOR_CRITIC),
    *case("PPO", partial(own_rule, PPO), "improve", under=WRAPPERS),
    *case("PPO", partial(own_rule, PPO), "improve_in_pool"),
    *case("PPO", partial(own_rule, PPO), "learn_from"),
    *case("LOQA", partial(own_rule, LOQA), f"{ACTOR_CRITIC} next_target"),
    *case("ResponseShaping", partial(own_rule, ResponseShaping, hidden=4), SHARED),
    *case("AdAlign", partial(own_rule, AdvantageAlignment), ACTOR_CRITIC),
    *case(
        "Sampled",
        partial(own_estimator, Sampled, batch=4, episodes_at_once=2),
        "play averaged policy_loss critic_loss",
    ),
    *case("Sampled", partial(own_estimator, Sampled, batch=4, rule=PPO), "play"),
    *case("Sampled", partial(own_estimator, Sampled), "imitation_loss", under=["modelling"]),
    *case("Exact", partial(own_estimator, Exact), "play policy_loss"),
    *case(
        "Exact",
        partial(own_estimator, Exact, rule=partial(POLA, inner_steps=1, outer_steps=1)),
        "divergence",
    ),
    *case("game", own_game, "reset observe step rewards at_table", under=["alone", "past"]),
    *case("game, PPO", partial(own_game, rule=PPO), "rewards at_table"),
    *case("GRU", partial(own_policy, GRU, hidden=2), "__call__"),
    *case("GRU", partial(own_policy, GRU, hidden=2), "initial_memory"),
    *case("GRU", partial(own_policy, GRU, hidden=2), "prepared"),
    *case("GRU critic", partial(own_critic, GRU, hidden=2), "__call__"),
    *case(
        "exploring GRU",
        partial(own_policy, GRU, hidden=2, rule=partial(PPO, exploration=0.1)),
        "__call__",
    ),
    *case("MLP", partial(own_policy, MLP, hidden=2), "__call__"),
    *case("Tabular", partial(own_policy, Tabular), "__call__"),
    *case("Preconditioned", partial(own_policy, Preconditioned), "__call__"),
]


@pytest.mark.parametrize(("make", "hooks", "wrapper"), CASES)
def test_an_override_counts(make, hooks, wrapper):
    assert hooks_that_count(make(hooks), wrapper) == set(hooks)


def test_losses_of_an_estimator_that_ppo_would_skip_are_refused():
    with pytest.raises(SettingError, match="policy_loss of Own would never run"):
        PPO(estimator=marking(Sampled, ["policy_loss"])())


@pytest.mark.parametrize("parent", [PerAgent, SelfPlay])
def test_a_wrappers_own_improve_counts(parent):
    def rule(estimator):
        learner = PPO(estimator=estimator, epochs=1)
        return marking(parent, ["improve"])([learner, learner] if parent is PerAgent else learner)

    assert hooks_that_count(Setup(rule), "alone") == {"improve"}


def test_an_estimators_own_part_is_what_is_played():
    class Halves(marking(Sampled, ["play"])):
        def part(self):
            return Sampled(batch=self.batch // 2)

    assert hooks_that_count(Setup(estimator=partial(Halves, batch=4)), "alone") == set()


def test_an_override_counts_among_other_architectures():
    game = ContributionGame(rounds=3)

    def either(space, outputs, key):
        makers = partial(marking(GRU, ["__call__"]), hidden=2), Tabular
        mixed = Population.mix([Agent.create(game, policy=make, key=key) for make in makers])
        return mixed[0].policy

    assert hooks_that_count(Setup(policy=either), "alone") == {"__call__"}
