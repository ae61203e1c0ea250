"""What a subclass may and may not do, and what `check_learner` finds."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError

import pola_eqx as pe
from pola_eqx.agents.roster import trained_roster
from pola_eqx.config.experiment import load_experiment
from pola_eqx.config.kinds import KINDS
from tests.helpers import KEY, TABLE, Scale, population_for, slow_except, step

GAME, SAMPLED = pe.ContributionGame(rounds=3), pe.Sampled(batch=4)


class Averaging(pe.Algorithm):
    """Gives every agent the population's mean table, which no rule for one agent could."""

    def init(self, game, population, key):
        return population

    def step(self, game, population, key):
        table, updates = population.agents.policy.table, population.agents.updates
        mean = jnp.broadcast_to(table.mean(0), table.shape)
        changed = eqx.tree_at(
            lambda p: (p.agents.policy.table, p.agents.updates), population, (mean, updates + 1)
        )
        return changed, {"moved": jnp.abs(mean - table).sum((1, 2))}


def test_an_algorithm_trains_a_whole_population_and_no_wrapper_takes_it():
    population = population_for(GAME)
    state = pe.TrainState.create(GAME, Averaging(), population, KEY)
    state, metrics = pe.train(GAME, Averaging(), state, 2)
    np.testing.assert_allclose(
        state.population[1].policy.table, population.agents.policy.table.mean(0), rtol=1e-6
    )
    assert (metrics["moved"][0] > 0).all() and (metrics["moved"][1] == 0).all()
    for wrapper in pe.Pool, pe.SelfPlay, pe.Trial, lambda each: pe.PerAgent([each]):
        for algorithm in Averaging(), pe.Pool(pe.Naive()):
            with pytest.raises(TypeCheckError, match="a Learner"):
                wrapper(algorithm)


def test_an_algorithm_whose_metrics_lack_the_agent_axis_is_refused():
    class Terse(Averaging):
        def step(self, game, population, key):
            return population, {"loss": jnp.zeros(())}

    state = pe.TrainState.create(GAME, Terse(), population_for(GAME), KEY)
    with pytest.raises(pe.SettingError, match="a number for each agent"):
        pe.train(GAME, Terse(), state, 1)


def test_train_keeps_a_subclass_of_the_state():
    class Noted(pe.TrainState):
        note: jax.Array

    plain = pe.TrainState.create(GAME, Scale(), population_for(GAME), KEY)
    state, _ = pe.train(GAME, Scale(), Noted(**vars(plain), note=jnp.array(7)), 2)
    assert (type(state), state.note, state.update) == (Noted, 7, 2)


@pytest.mark.parametrize(
    ("parent", "name", "message"),
    [
        (pe.PPO, "step", "cannot override step.*subclass Algorithm"),
        (pe.Pool, "init", "cannot override init"),
        (pe.SelfPlay, "step_agent", "cannot override step_agent"),
        (pe.POLA, "outer_los", "did you mean outer_loss"),
        (pe.PPO, "critic_loss", "did you mean critic_losses"),
        (pe.ContributionGame, "action_mask", "did you mean action_masks"),
        (pe.ContributionGame, "reward", "did you mean rewards"),
        (pe.Hook, "on_change", "did you mean change"),
        (pe.Hook, "chnage", "did you mean change"),
        (pe.Ring, "neighbors", "did you mean neighbours"),
        (pe.GRU, "init_memory", "did you mean initial_memory"),
        (pe.GRU, "call", "did you mean __call__"),
        (pe.GRU, "__cal__", "did you mean __call__"),
        (pe.Sampled, "policyLoss", "did you mean policy_loss"),
    ],
)
def test_a_method_that_would_never_run_is_refused(parent, name, message):
    with pytest.raises(TypeError, match=message):
        type("Own", (parent,), {name: lambda self: None})
    with pytest.raises(TypeError, match=message):
        type("Own", (type("Mixin", (), {name: lambda self: None}), parent), {})


@pytest.mark.parametrize("decorated", [eqx.filter_jit, eqx.filter_checkpoint, classmethod])
def test_a_decorator_hides_neither_a_misspelling_nor_a_call(decorated):
    with pytest.raises(TypeError, match="did you mean rewards"):
        type("Own", (pe.ContributionGame,), {"reward": decorated(lambda self: None)})
    methods = {"reward": lambda self: None, "total": decorated(lambda self: self.reward())}
    assert issubclass(type("Own", (pe.ContributionGame,), methods), pe.Game)


class Holder(pe.Algorithm):
    inner: pe.Learner = eqx.field(default_factory=pe.Frozen)
    estimator: pe.Estimator = eqx.field(default_factory=pe.Sampled)

    def init(self, game, population, key):
        return self.inner.init(game, population, key)

    def step(self, game, population, key):
        return self.inner.step(game, population, key)


def test_a_file_takes_an_algorithm_alone_and_a_hook_finds_the_rule_that_it_holds():
    kind = f"learner.kind={__name__}:Holder"
    learner = load_experiment("ipd", [kind]).setup.learner
    assert learner.parts().rules == [learner.inner]
    for more in "opponents.kind=self_play", "group.a.learner.kind=naive":
        with pytest.raises(pe.SettingError, match="Holder trains all agents at once"):
            load_experiment("ipd", [kind, more])


def test_a_helper_may_have_any_name():
    class Halved(pe.ContributionGame):
        def observed(self, x):
            return x / 2

        def rewards(self, actions):
            return jax.tree.map(lambda x: self.observed(x), super().rewards(actions))

    both = jnp.array([1, 1])
    np.testing.assert_array_equal(Halved().rewards(both), pe.ContributionGame().rewards(both) / 2)


def test_a_users_own_improve_in_pool_gives_way_to_a_later_improve():
    class Stepping(Scale):
        def improve_in_pool(self, agent, co_players, key):
            return agent, {"ran": 1}

    class Later(Stepping):
        def improve(self, game, agent, others, seat, key):
            return agent, {"ran": 2}

    for rule, expected in (Stepping(), 1), (Later(), 2):
        assert step(rule, GAME, population_for(GAME, rule))[1]["ran"].tolist() == [expected] * 2


def test_an_estimators_own_play_reaches_every_seat_of_ppo():
    class Caring(pe.Sampled):
        def play(self, game, lineup, key):
            play = super().play(game, lineup, key)
            return dataclasses.replace(play, rewards=play.rewards.at[0].add(50 * play.rewards[1]))

    def cooperation(estimator):
        rule = pe.PPO(estimator=estimator, epochs=1, optimizer="sgd", outer_rate=0.1)
        population, _ = step(rule, GAME, population_for(GAME, rule, policy=pe.Tabular))
        return jax.nn.softmax(population.agents.policy.table)[..., 1].mean(1)

    assert (cooperation(Caring(batch=1024)) > cooperation(pe.Sampled(batch=1024)) + 0.01).all()


class Witness(pe.Learner):
    def improve(self, game, agent, others, seat, key):
        return agent, {"met": others.data["id"][0], "weight": others.policy.table.sum()}


@pytest.mark.parametrize("past_selves", [0, 2])
def test_in_self_play_each_seat_keeps_its_own_data(past_selves):
    rule = pe.SelfPlay(Witness(), past_selves=past_selves)
    population = rule.init(GAME, population_for(GAME).annotate(data={"id": [3.0, 4.0]}), KEY)
    population, first = step(rule, GAME, population)
    assert (first["met"][0], step(rule, GAME, population)[1]["met"][0]) == (4, 3)


def test_a_pool_around_nothing_but_self_play_is_refused():
    rules = [pe.SelfPlay(pe.Naive(estimator=SAMPLED, outer_rate=rate)) for rate in (0.1, 0.2)]
    with pytest.raises(pe.SettingError, match="would ignore the pool's co-players"):
        pe.Pool(rules[0], past=1)
    pool = pe.Pool(pe.PerAgent(rules), past=1)
    with pytest.raises(pe.SettingError, match="would ignore the pool's co-players"):
        step(pool, GAME, population_for(GAME, pool))


@pytest.mark.parametrize(
    ("seat", "snapshot", "is_valid"), [(1, 0, True), (2, 0, False), (1, 1, False)]
)
def test_a_draw_of_what_there_is_not_makes_the_table_nan(seat, snapshot, is_valid):
    class Fixed(pe.Pool):
        def draw(self, game, population, index, key):
            return pe.Seating(jnp.array(seat), (1 - index)[None], jnp.array([snapshot]))

    pool = Fixed(Witness(), past=1)
    population = pool.init(GAME, population_for(GAME).annotate(data={"id": 0.0}), KEY)
    assert np.isfinite(step(pool, GAME, population)[1]["weight"]).tolist() == [is_valid] * 2


@pytest.mark.parametrize(("row", "focal", "is_valid"), [(1, 0, True), (2, 0, False), (1, 2, False)])
def test_a_traced_row_or_seat_that_there_is_not_gives_nan(row, focal, is_valid):
    roster = trained_roster(GAME, population_for(GAME))
    table = eqx.filter_jit(pe.seat)(GAME, roster, jnp.array([0, row]), jnp.array(focal))
    assert np.isfinite(table.others.policy.table).all() == is_valid


def test_what_is_wrapped_shows_through_any_wrappers():
    loqa = pe.LOQA(estimator=SAMPLED)
    modelling = pe.Modelling(loqa, policy=TABLE, critic=TABLE)
    for wrapper in pe.Pool, pe.SelfPlay:
        assert wrapper(modelling).action_values and not wrapper(pe.PPO()).action_values
        now = pe.Snapshot(
            population_for(GAME), GAME, wrapper(modelling), None, jnp.array(0), KEY, {}
        )
        changed = eqx.tree_at(lambda now: now.rule.outer_rate, now, jnp.array(0.5))
        assert changed.learner.learner.learner.outer_rate == 0.5

    rates = [pe.Naive(outer_rate=0.25), pe.Naive(outer_rate=0.5)]
    now = dataclasses.replace(now, learner=pe.PerAgent([*rates, pe.Frozen()]))
    assert now.rules[0].outer_rate.tolist() == [0.25, 0.5]
    with pytest.raises(pe.SettingError, match=r"use now\.rules"):
        _ = now.rule


def built_in(kind):
    """The smallest form of a built-in rule, and the networks that it needs."""
    cls, small_gru = KINDS["learner"].built_in[kind], partial(pe.GRU, hidden=2, encoder_layers=0)
    trial = pe.Trial(pe.Naive(estimator=SAMPLED), policy=TABLE, stages=2)
    return {
        "frozen": lambda: (cls(), {}),
        "pola": lambda: (cls(estimator=pe.Exact(), outer_steps=2), {"policy": TABLE}),
        "good_shepherd": lambda: (cls(trial, candidates=2), {"policy": TABLE}),
        "shaper": lambda: (cls(trial, candidates=2), {"policy": small_gru}),
        "mfos": lambda: (cls(trial, trials=2), {"policy": partial(pe.MetaPolicy, hidden=2)}),
        "coala": lambda: (cls(trial, trials=2), {"policy": small_gru, "critic": small_gru}),
    }.get(kind, lambda: (cls(estimator=SAMPLED), {"policy": TABLE, "critic": TABLE}))()


@pytest.mark.parametrize("kind", slow_except(KINDS["learner"].built_in, "frozen", "naive"))
def test_check_learner_finds_no_fault_in_a_built_in_rule(kind):
    learner, networks = built_in(kind)
    try:
        pe.check_learner(learner, GAME, **networks)
    except pe.LearnerError as error:
        pytest.fail(str(error))


class Counting(Scale):
    def improve(self, game, agent, others, seat, key):
        return dataclasses.replace(agent, updates=agent.updates + 1), {}


class Branching(Scale):
    def improve(self, game, agent, others, seat, key):
        return agent, {"first": 1 if seat == 0 else 0}


class Looping(Scale):
    def improve(self, game, agent, others, seat, key):
        return agent, {"sum": sum(others.policy.table[i].sum() for i in range(game.agents - 1))}


class Diverging(Scale):
    def improve_in_pool(self, agent, co_players, key):
        return agent, {}


class Clashing(Scale):
    def improve(self, game, agent, others, seat, key):
        return agent, dict.fromkeys(["entropy", "cooperation", "seed"], 1.0)


class Wordy(Scale):
    def improve(self, game, agent, others, seat, key):
        return agent, {"table": agent.policy.table}


@pytest.mark.parametrize(
    ("learner", "fault"),
    [
        (Scale(factor=1e30), "update 2 gives weights that are not finite"),
        (Counting(), r"`updates` are \[4, 4\]"),
        (Branching(), "needs a traced value in Python"),
        (Looping(), r"(?s)with the seats, its program GROWS.*test_interface\.py"),
        (Diverging(), "differs from improve"),
        (Wordy(), "'table' must be one number"),
        (Clashing(), r"(?s)'cooperation' is taken.*'entropy' is taken.*'seed' is taken"),
    ],
)
def test_check_learner_names_the_fault(learner, fault):
    with pytest.raises(pe.LearnerError, match=fault):
        pe.check_learner(learner, pe.ContributionGame(observation="share"), policy=TABLE)


@pytest.mark.parametrize(
    ("rule", "method"),
    [
        (pe.Naive, "inner_loss"),
        (pe.PPO, "outer_loss"),
        (pe.LOLA, "inner_loop"),
        (pe.POLA, "shaped"),
    ],
)
def test_an_override_that_is_meant_for_another_rule_is_refused(rule, method):
    with pytest.raises(TypeError, match=rf"Own\.{method} would never be called"):
        type("Own", (rule,), {method: lambda self, *_: 0})


def test_a_helper_may_have_the_name_of_another_rules_method():
    class Own(pe.Naive):
        def shaped(self, loss):
            return 2 * loss

        def outer_loss(self, experience):
            return self.shaped(super().outer_loss(experience))

    assert Own().shaped(1) == 2
