"""An ordinary mistake from Python gets a short error that names what was wrong and expected."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError

from pola_eqx import (
    GRU,
    LOLA,
    LOQA,
    MLP,
    POLA,
    PPO,
    Agent,
    CoinGame,
    ContributionGame,
    Exact,
    Frozen,
    Learner,
    Lineup,
    MatrixGame,
    Modelling,
    Naive,
    Network,
    ObservationSpace,
    PerAgent,
    Population,
    Sampled,
    SelfPlay,
    Tabular,
    TrainState,
    as_scalar,
    evaluate,
    probe,
    train,
)
from pola_eqx.core.axes import tree_broadcast
from tests.helpers import KEY

GAME, THREE = ContributionGame(rounds=3), ContributionGame(agents=3, rounds=3)
SPACE, SAMPLED = GAME.observation_space, Sampled(batch=2)
create = partial(Population.create, GAME, policy=Tabular, key=KEY)


def state():
    return TrainState.create(GAME, Frozen(), create(), KEY)


def update(learner, game=GAME, **networks):
    """Trace an update."""
    population = Population.create(game, **({"policy": Tabular} | networks), key=KEY)
    eqx.filter_eval_shape(
        train, game, learner, TrainState.create(game, learner, population, KEY), 1
    )


def play(focal=None, others=None, seat=0):
    lineup = Lineup.of(create().agents.policy)
    return eqx.filter_eval_shape(
        lambda: SAMPLED.play(
            GAME, Lineup(focal or lineup.focal, others or lineup.others, seat), KEY
        )
    )


def subclass(parent, **members):
    return type("Own", (parent,), members)


def rule(improve):
    return subclass(Learner, improve=lambda self, game, agent, *rest: improve(agent))()


def policy(result):
    own = subclass(Network, __call__=lambda self, memory, observation: result)
    return lambda space, outputs, key: own()


def with_loss(parent, hook, loss, **settings):
    own = subclass(parent, **{hook: lambda self, experience, *rest: loss(experience)})
    return own(estimator=SAMPLED, **settings)


def observing(result):
    return subclass(ContributionGame, observe=lambda self, state: result)(rounds=3)


NAIVE = Naive(estimator=SAMPLED)


class Weighted(POLA):
    weight: float = eqx.field(default=1.0, converter=as_scalar)


def over_the_wrong_axis(experience):
    return experience.play.per_round(experience.log_policy.sum(-1))


# For each mistake, the argument that the message must name, and what it must say was expected.
MISTAKES = [
    (lambda: POLA(order="random"), "order", "'simultaneous', 'turns'"),
    (lambda: POLA(order="sequential"), "order", "'simultaneous', 'turns'"),
    (lambda: LOLA(form="Taylor"), "form", "'taylor'"),
    (lambda: POLA(inner_steps=1.5), "inner_steps", "a whole number"),
    (lambda: POLA(inner_steps=-1), "inner_steps", "at least 0"),
    (lambda: POLA(inner_rate="0.1"), "inner_rate", "one number"),
    (lambda: POLA(inner_rate=[0.1, 0.2]), "inner_rate", "one number"),
    (lambda: POLA(inner_rate=None), "inner_rate", "one number"),
    (lambda: POLA(inner_rate=float("nan")), "inner_rate", "finite"),
    (lambda: POLA(outer_tolerance="small"), "outer_tolerance", "one number or None"),
    (lambda: POLA(inner_critic_learns="no"), "inner_critic_learns", "True or False"),
    (lambda: POLA(estimator="exact"), "estimator", "an Estimator"),
    (lambda: POLA(estimator=Exact), "estimator", "the class Exact itself"),
    (lambda: POLA(inner_step=1), "inner_step", "unexpected keyword"),
    (lambda: PPO(estimator=Exact()), "estimator", "sampled"),
    (lambda: Sampled(batch=1e3), "batch", "a whole number"),
    (lambda: Sampled(discount=96), "discount", "at most 1"),
    (lambda: SelfPlay(POLA), "learner", "a Learner"),
    (lambda: PerAgent(Naive()), "learners", "a list"),
    (lambda: PerAgent([]), "learners", "at least one"),
    (lambda: PerAgent([Naive, Naive]), "learners", "Learner"),
    (lambda: Modelling(NAIVE, policy="gru"), "policy", "a class or a function"),
    (lambda: ContributionGame(agents="3"), "agents", "a whole number"),
    (lambda: ContributionGame(observation="shared"), "observation", "'share'"),
    (lambda: CoinGame(grid=(3, 3)), "grid", "a whole number"),
    (lambda: MatrixGame("stag"), "payoffs", "stag_hunt"),
    (lambda: ObservationSpace((3, 3)), "size", "a whole number"),
    (lambda: MLP(SPACE, 2, hidden=[8, 8], key=KEY), "hidden", "a whole number"),
    (lambda: MLP(SPACE, 2, activation=jax.nn.relu, key=KEY), "activation", "'relu', 'tanh'"),
    (lambda: GRU(6, 2, key=KEY), "observation_space", "an ObservationSpace"),
    (lambda: create(key=0), "key", "jax.random.key(0)"),
    (lambda: create(key=jax.random.split(KEY)), "key", "jax.random.key(0)"),
    (lambda: create(policy="gru"), "policy", "a class or a function"),
    (lambda: create(policy=Tabular(SPACE, 2, key=KEY)), "policy", "the class Tabular"),
    (lambda: create(policy=eqx.nn.Linear), "policy", "Network"),
    (lambda: create(count=2.0), "count", "a whole number"),
    (lambda: create(names="ab"), "names", "a list of 2"),
    (lambda: create(names=["a", "b", "c"]), "names", "a list of 2"),
    (lambda: create(data={"budget": [1, 2, 3]}), "data.budget", "2 entries"),
    (lambda: create(data={"lineage": "wild"}), "data.lineage", "numbers"),
    (lambda: create(data=[1, 2]), "data", "a dictionary"),
    (lambda: create(metadata={"budget": np.ones(2)}), "metadata.budget", "belongs in data"),
    (lambda: Population.create(ContributionGame, policy=Tabular, key=KEY), "game", "a Game"),
    (lambda: Population.stack(create()), "agents", "a list"),
    (lambda: Population(create()[0]), "agent", "Population.stack"),
    (lambda: Population(create().unstack()), "agents", "an Agent"),
    (lambda: create()[1.0], "index", "a whole number"),
    (lambda: create()[2], "agent 2", "population of 2"),
    (lambda: create()["bob"], "'bob'", "one agent named"),
    (lambda: create()[[True, False, True]], "index", "2 entries"),
    (lambda: create().replace(0, create().agents), "agent", "a single Agent"),
    (lambda: Agent.scripted(GAME, "tft"), "'tft'", "tit_for_tat"),
    (lambda: train(GAME, Frozen(), state(), 1.5), "updates", "a whole number"),
    (lambda: train(GAME, Frozen(), create(), 1), "state", "a TrainState"),
    (lambda: train(GAME, Frozen, state(), 1), "learner", "the class Frozen itself"),
    (lambda: train(Frozen(), GAME, state(), 1), "game", "a Game"),
    (lambda: train(THREE, Frozen(), state(), 1), "population has 2", "the game is for 3"),
    (lambda: train(CoinGame(), Frozen(), state(), 1), "agents observe 6", "the game shows"),
    (lambda: TrainState.create(GAME, Frozen(), create()[0], KEY), "population", "a Population"),
    (lambda: NAIVE.step(GAME, create(), KEY), "state", "learner.init"),
    (lambda: evaluate(GAME, state(), KEY), "population", "a Population"),
    (lambda: evaluate(GAME, tree_broadcast(create(), 3), KEY), "'agent' axis", "take one seed"),
    (lambda: probe(GAME, create(), "CC"), "histories", "a list"),
    (lambda: play(others=create().agents.policy), "others", "a batch of 1"),
    (lambda: play(others=create()[1].policy), "others", "a batch of 1"),
    (lambda: play(focal=create().agents.policy), "focal", "one agent axis too many"),
    (lambda: play(focal=create()[0]), "focal", "a Network"),
    (lambda: play(seat=2), "seat", "from 0 to 1"),
    (lambda: play(seat=0.5), "seat", "a whole number"),
    (lambda: update(PPO(estimator=SAMPLED)), "critic", "needs a critic"),
    (lambda: update(LOQA(estimator=SAMPLED), critic=Tabular), "critic", "action_values=True"),
    (lambda: update(PerAgent([NAIVE] * 3)), "3 learners", "2 agents"),
    (lambda: update(Naive(estimator=Exact()), policy=GRU), "policy", "without memory"),
    (lambda: update(NAIVE, observing({"own": jnp.ones((2, 6))})), "observe", "one array"),
    (lambda: update(NAIVE, observing(jnp.ones(6))), "observations", "(2, 6)"),
    (lambda: update(NAIVE, policy=policy(jnp.zeros(2))), "Own", "its memory and a vector"),
    (lambda: update(NAIVE, policy=policy((None, jnp.zeros(3)))), "3 logits", "2 actions"),
    (lambda: update(rule(lambda agent: agent)), "improve", "an agent and a dict"),
    (lambda: update(rule(lambda agent: (agent, {"x": jnp.ones(2)}))), "'x'", "one number"),
    (
        lambda: update(rule(lambda agent: (dataclasses.replace(agent, learner_state=1), {}))),
        "improve",
        "initial_state",
    ),
    (
        lambda: update(with_loss(Naive, "outer_loss", lambda each: each.log_policy[0])),
        "outer_loss",
        "one number",
    ),
    (
        lambda: update(with_loss(LOLA, "inner_loss", lambda each: None)),
        "inner_loss",
        "one number",
    ),
    (
        lambda: update(with_loss(PPO, "surrogate_loss", lambda e: e.log_policy), critic=Tabular),
        "surrogate_loss",
        "one number",
    ),
    (lambda: Weighted(order="turn"), "Weighted: order", "'turns'"),
    (lambda: Weighted(order="Turns"), "Weighted: order", "'turns'"),
    (lambda: Weighted(estimator=Sampled), "Weighted: estimator", "not an instance"),
    (lambda: Weighted(inner_steps=1.5), "Weighted: inner_steps", "a whole number"),
    (lambda: Weighted("big"), "Weighted: weight", "one number"),
    (
        lambda: type("Own", (ContributionGame,), {})(observation="shared"),
        "Own: observation",
        "'own_and_share'",
    ),
    (
        lambda: update(with_loss(Naive, "outer_loss", over_the_wrong_axis)),
        "per_round",
        "round and episode",
    ),
]


@pytest.mark.parametrize(
    ("mistake", "named", "expected"), MISTAKES, ids=[f"{row[1]}: {row[2]}" for row in MISTAKES]
)
def test_the_message_is_short_and_says_what_was_expected(mistake, named, expected):
    with pytest.raises((TypeCheckError, TypeError, ValueError, IndexError)) as caught:
        mistake()
    message = str(caught.value)
    assert len(message.splitlines()) <= 5, message
    assert len(message) <= 300, message
    assert named in message, message
    assert expected in message, message
