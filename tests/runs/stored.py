"""The calls and the classes that made the folders in `released/`.

A call with the same `out` continues its folder, so these must stay as they are.
"""

import dataclasses
import json
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx import (
    COALA,
    GRU,
    LOLA,
    LOQA,
    MLP,
    POLA,
    PPO,
    Agent,
    Chicken,
    CoinGame,
    ContributionGame,
    Exact,
    Frozen,
    Game,
    GoodShepherd,
    Hook,
    Identified,
    Modelling,
    Modules,
    Naive,
    Network,
    ObservationSpace,
    PerAgent,
    Pool,
    Population,
    Ring,
    Sampled,
    SelfPlay,
    Tabular,
    Transition,
    Trembling,
    Trial,
    run,
)
from pola_eqx.runs.checkpoint import read_checkpoint, saved_updates, write_checkpoint

LAST = Path(__file__).with_name("released") / "f0f793e"
IPD, SAMPLED = ContributionGame(rounds=3), Sampled(batch=5)
KEPT = {"keep_optimizer_state": True, "outer_rate": 0.1}
SMALL_MLP = partial(MLP, hidden=3)


class Cooling(Hook):
    """Lowers every number of the learner and the game's factor, and counts how often it has."""

    def start(self, now):
        return dataclasses.replace(now, state={"changes": 0})

    def change(self, now):
        learner = jax.tree.map(lambda x: 0.9 * x if eqx.is_inexact_array(x) else x, now.learner)
        game = dataclasses.replace(now.game, factor=now.game.factor - 0.01)
        state = {"changes": now.state["changes"] + 1}
        return dataclasses.replace(now, game=game, learner=learner, state=state)

    def measure(self, now):
        return {"changes": now.state["changes"]}


def agents(game, **options):
    return lambda key: Population.create(game, key=key, **{"policy": Tabular} | options)


def pool():
    rule = POLA(estimator=SAMPLED, inner_steps=1, outer_steps=2, inner_rate=0.5, **KEPT)
    learner = Pool(
        rule, past=0.5, scripted={"always_defect": 0.3}, snapshots=3, graph=Ring(), trembles=0.1
    )
    return Modules(IPD, learner, agents(IPD, count=4), hooks=[Cooling()])


def trial():
    learners = Naive(estimator=Exact(), optimizer="sgd", outer_rate=1.0)
    rule = GoodShepherd(Trial(learners, policy=Tabular, stages=3), candidates=4, outer_rate=0.1)
    return Modules(IPD, rule, agents(IPD))


def modelling():
    rule = LOLA(estimator=Exact(), order="turns", **KEPT)
    return Modules(IPD, Modelling(rule, policy=Tabular, batches=2, policy_rate=0.1), agents(IPD))


def loqa():
    game = CoinGame(rounds=3)
    learner = SelfPlay(LOQA(estimator=SAMPLED, exploration=0.1), past_selves=2, save_every=1)
    networks = {"policy": SMALL_MLP, "critic": SMALL_MLP, "action_values": True}
    return Modules(game, learner, agents(game, **networks))


def mixed():
    game = ContributionGame(agents=3, rounds=3)

    def population(key):
        keys = jax.random.split(key)
        recurrent = partial(GRU, hidden=2)
        parts = [
            Agent.create(game, policy=recurrent, critic=Tabular, name="ann", key=keys[0]),
            Agent.create(game, policy=Tabular, critic=Tabular, name="bo", key=keys[1]),
            Agent.scripted(game, "tit_for_tat").annotate(name="cy", metadata={"fixed": True}),
        ]
        return Population.mix(parts).annotate(data={"wealth": jnp.arange(3.0)})

    rules = [PPO(estimator=SAMPLED, epochs=2), Naive(estimator=SAMPLED, **KEPT), Frozen()]
    return Modules(game, PerAgent(rules), population)


def identities():
    game = Identified(Trembling(IPD, 0.1), 3)
    learner = Naive(estimator=SAMPLED, **KEPT)
    return Modules(game, learner, agents(game, policy=SMALL_MLP, count=3))


def equal_rules():
    learner = PerAgent([Naive(estimator=Exact(), **KEPT)] * 2)
    return Modules(IPD, learner, agents(IPD), hooks=[Cooling()])


class Idle(Hook):
    """With a hook that changes things, the state holds the learner too."""

    def change(self, now):
        return now


def coala():
    game = Chicken(rounds=3)
    learners = PPO(estimator=SAMPLED, epochs=1, optimizer="sgd", outer_rate=3.0)
    trial = Trial(learners, policy=Tabular, critic=Tabular, stages=3, learner_share=0.5)
    networks = dict.fromkeys(["policy", "critic"], partial(GRU, hidden=2))
    rule = SelfPlay(COALA(trial, trials=4, epochs=1, optimizer="sgd", outer_rate=0.1))
    return Modules(game, rule, agents(game, **networks), hooks=[Idle()])


FROM_PYTHON = {
    f"python_{make.__name__}": make
    for make in (pool, trial, modelling, loqa, mixed, identities, equal_rules, coala)
}


def train(name, out, updates):
    settings = {"updates": updates}
    if name not in ("python_trial", "python_modelling", "python_equal_rules"):
        settings["evaluation.episodes"] = 8
    return run(FROM_PYTHON[name](), settings, out=out, quiet=True)


class Takeover(Hook):
    """After each update, every agent moves up a place and the last is lost."""

    def change(self, now):
        return now.copy_agents(jnp.maximum(jnp.arange(len(now.population)) - 1, 0))


class Generous(ContributionGame):
    def rewards(self, actions):
        return super().rewards(actions) + 0.25


class Resampled(Sampled):
    def play(self, game, lineup, key, *more, **options):
        return super().play(game, lineup, jax.random.fold_in(key, 1), *more, **options)


class Jobs(Game):
    """Both earn 1 if seat 0 takes action 0 and seat 1 action 1. It says nothing of symmetry."""

    observation_space = property(lambda self: ObservationSpace(1, 1, (0,)))
    actions = property(lambda self: 2)

    def reset(self, key):
        return jnp.zeros(())

    def observe(self, state):
        return jnp.ones((2, 1))

    def step(self, state, actions, key):
        return Transition(state, jnp.full(2, (actions == jnp.arange(2)).all(), float))


class Coin(Network):
    logits: jax.Array

    def __call__(self, memory, observation):
        return None, self.logits


class WithCoin(ContributionGame):
    """Has a strategy whose weights a rule could train."""

    def scripted(self):
        return super().scripted() | {"coin": Coin(jnp.array([0.5, -0.5]))}


def train_with_coin(out, updates):
    """The call that made `released/f0f793e/python_strategy`."""
    game = WithCoin(rounds=3)

    def population(key):
        learner = Agent.create(game, policy=Tabular, key=key)
        return Population.mix([learner, Agent.scripted(game, "coin")])

    rules = PerAgent([Naive(estimator=Exact(), **KEPT), Frozen()])
    settings = {"updates": updates, "output.curves": False}
    return run(Modules(game, rules, population), settings, out=out, quiet=True)


def move_source(folder, old, new):
    """Replace a part of the `from_run` path, in a run's settings and in its checkpoints."""
    file = folder / "experiment.toml"
    file.write_text(file.read_text().replace(old, new))
    for path in saved_updates(folder / "checkpoints").values():
        checkpoint = read_checkpoint(path)
        settings = json.loads(json.dumps(checkpoint.settings).replace(old, new))
        write_checkpoint(path.parent, dataclasses.replace(checkpoint, settings=settings))
