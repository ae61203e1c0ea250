"""The calls that made the folders in `released/` whose names begin with `python_` or `file_`.

A call with the same `out` continues its folder, so these must stay as they are.
"""

import dataclasses
from functools import partial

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
    GoodShepherd,
    Hook,
    Identified,
    Modelling,
    Modules,
    Naive,
    PerAgent,
    Pool,
    Population,
    Ring,
    Sampled,
    SelfPlay,
    Tabular,
    Trembling,
    Trial,
    run,
)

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
