"""Every built-in estimator and network, with each of its methods replaced in turn.

A claim stands for some computation. It must be void exactly if that computation calls the
replaced method: never kept past an override, and never lost without need.
"""

import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx
from pola_eqx import (
    ContributionGame,
    Estimator,
    Exact,
    Lineup,
    Network,
    ObservationSpace,
    Sampled,
    SettingError,
)
from pola_eqx.core.overrides import Extensible, _declarations
from pola_eqx.networks.base import prepare
from pola_eqx.networks.context import with_context
from tests.helpers import KEY, flat, population_for

GAME = ContributionGame(rounds=3)


def built_in(base):
    exported = filter(inspect.isclass, vars(pola_eqx).values())
    return [cls for cls in exported if issubclass(cls, base) and cls is not base]


def methods(cls):
    """Those that a subclass may replace: all but claims, and the private ones of `Network`."""
    own = [base for base in cls.__mro__ if base not in Extensible.__mro__]
    names = {name for base in own for name, x in vars(base).items() if inspect.isfunction(x)}
    names = {name for name in names if name == "__call__" or not name.startswith("__")}
    names = {name for name in names if hasattr(cls, name)} - {"_for_space", "_check_space"}
    return sorted(names - _declarations(cls).keys())


def cases(base):
    pairs = [(cls, name) for cls in built_in(base) for name in methods(cls)]
    return [pytest.param(cls, name, id=f"{cls.__name__}.{name}") for cls, name in pairs]


def replacing(cls, name, change):
    def method(self, *arguments, **keywords):
        return change(getattr(cls, name)(self, *arguments, **keywords))

    return type("Own", (cls,), {name: method})


def can_play_on(estimator, lineup):
    try:
        jax.eval_shape(lambda: estimator.play_on(GAME, lineup, KEY))
    except SettingError as error:
        assert "would skip Own.play" in str(error)
        return False
    return True


def sample(estimator, lineup, play):
    estimator.play(GAME, lineup, KEY)


STANDS_FOR = {
    "treats_roles_alike": sample,
    "divergence_is_flat": lambda own, _, play: own.divergence(play, *play.log_policy),
    "play_on": sample,
}


@pytest.fixture(scope="module")
def played():
    lineup = Lineup.of(population_for(GAME).agents.policy)
    return lineup, {
        cls: jax.eval_shape(lambda cls=cls: cls().play(GAME, lineup, KEY))
        for cls in built_in(Estimator)
    }


@pytest.mark.parametrize(("cls", "name"), cases(Estimator))
def test_an_estimators_claim_is_void_just_if_it_rests_on_the_replaced_method(cls, name, played):
    calls, (lineup, plays) = [], played
    own = replacing(cls, name, lambda result: calls.append(name) or result)()
    claims = [x for x, each in _declarations(cls).items() if next(iter(each.values())).is_claim]
    assert {"treats_roles_alike", "divergence_is_flat"} <= set(claims) <= STANDS_FOR.keys()
    for claim in claims:
        calls.clear()
        jax.eval_shape(lambda play, claim=claim: STANDS_FOR[claim](own, lineup, play), plays[cls])
        is_called = bool(calls)
        holds = can_play_on(own, lineup) if claim == "play_on" else getattr(own, claim)
        assert holds != is_called, claim


def test_the_cases_cover_the_built_in_classes():
    assert set(built_in(Estimator)) == {Exact, Sampled}
    assert {"play", "part", "averaged", "policy_loss", "divergence"} <= set(methods(Exact))
    assert {"__call__", "initial_memory", "_skewed"} <= set(methods(pola_eqx.Preconditioned))


def shifted(result):
    return jax.tree.map(lambda x: x + 0.25 if eqx.is_inexact_array(x) else x, result)


@pytest.mark.parametrize(("cls", "name"), cases(Network))
def test_a_networks_fast_form_follows_the_replaced_method(cls, name):
    space, observation = GAME.observation_space, jnp.array(GAME.observation_space.listing[1])
    if cls is pola_eqx.CNN:
        space, observation = ObservationSpace.like(jnp.zeros((2, 3))), jnp.arange(6.0)
    own = replacing(cls, name, shifted)
    settings = {
        pola_eqx.Adapter: {"module": (lambda key, x: jnp.ones((len(x), 2)), lambda w, x: x @ w)},
        pola_eqx.Central: {"network": pola_eqx.GRU, "seats": 2},
    }
    shapes = eqx.filter_eval_shape(own, space, 2, key=KEY, **settings.get(cls, {}))
    network = jax.tree.map(lambda x: np.cos(np.arange(x.size)).reshape(x.shape) / 9, shapes)

    @jax.jit
    def results(network):
        forms = network, prepare(network), prepare(network, space)
        context = pola_eqx.Context(others=observation)
        return [form(with_context(form.initial_memory(), context), observation) for form in forms]

    plain, *fast = map(flat, results(network))
    np.testing.assert_allclose(fast, [plain, plain], atol=1e-5)
