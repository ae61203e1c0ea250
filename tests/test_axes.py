import equinox as eqx
import jax.numpy as jnp
import pytest
from beartype import beartype
from jaxtyping import Array, Float, TypeCheckError, jaxtyped

from pola_eqx import (
    POLA,
    AxisError,
    Batched,
    CoinGame,
    ContributionGame,
    Network,
    Population,
    TrainState,
    evaluate,
    train,
)
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.distributions import log_probs
from tests.helpers import KEY, Mixer, population_for

THREE, FOUR = (ContributionGame(agents=n, observation="share") for n in (3, 4))

ENTRY_POINTS = {
    "init": lambda game, population: POLA().init(game, population, KEY),
    "step": lambda game, population: POLA().step(game, population, KEY),
    "step_agent": lambda game, population: POLA().step_agent(game, population, 0, KEY),
    "create": lambda game, population: TrainState.create(game, POLA(), population, KEY),
    "evaluate": lambda game, population: evaluate(game, population, KEY),
}


@pytest.mark.parametrize("entry", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_a_population_that_does_not_fit_is_refused_in_one_line(entry):
    population = population_for(THREE)
    with pytest.raises(AxisError, match=r"^the population has 3 agents, but the game is for 4$"):
        entry(FOUR, population)
    with pytest.raises(AxisError, match="'agent' axis, got Agent"):
        entry(THREE, population[0])
    with pytest.raises(AxisError, match="observe 2 numbers and have 2 actions"):
        entry(CoinGame(agents=3), population)
    with pytest.raises(AxisError, match=r"axes of \(5, 3\)"):
        entry(THREE, tree_broadcast(population, 5))


def test_train_refuses_a_state_from_another_game():
    state = TrainState.create(THREE, POLA(), population_for(THREE), KEY)
    with pytest.raises(AxisError, match="3 agents, but the game is for 4"):
        train(FOUR, POLA(), state, 1)


def test_one_agent_is_no_population_even_if_its_weights_look_like_one():
    with pytest.raises(AxisError, match="no 'agent' axis"):
        Population(population_for(THREE, critic=None)[0])


def test_arrays_must_agree_on_the_agent_axis():
    agents = population_for(THREE).agents
    with pytest.raises(AxisError, match=r"is 3 in .*table but 2 in Agent.updates"):
        Population(eqx.tree_at(lambda a: a.updates, agents, jnp.zeros(2, dtype=int)))


def test_batched_ties_modules_to_the_arrays_in_a_signature():
    @jaxtyped(typechecker=beartype)
    def count(policies: Batched[Network, "agent"], rates: Float[Array, " agent"]):
        return len(rates)

    population = population_for(THREE, policy=Mixer)
    assert count(population.agents.policy, jnp.zeros(3)) == 3
    for wrong in (population[0].policy, population.agents, population_for(FOUR).agents.policy):
        with pytest.raises(TypeCheckError):
            count(wrong, jnp.zeros(3))


def test_the_library_is_checked_without_being_asked():
    with pytest.raises(TypeCheckError):
        log_probs.kl_divergence(jnp.zeros((2, 3, 5)), jnp.zeros((2, 1, 5)))
