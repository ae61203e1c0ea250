from functools import partial

import equinox as eqx
import numpy as np
import pytest

from pola_eqx import (
    LOLA,
    LOQA,
    PPO,
    SOS,
    AdvantageAlignment,
    Agent,
    AxisError,
    ChickenCoop,
    ContributionGame,
    Frozen,
    LookAhead,
    Modelling,
    Naive,
    PerAgent,
    Population,
    Sampled,
    SelfPlay,
    evaluate,
)
from tests.helpers import (
    KEY,
    SMALL_GRU,
    TABLE,
    Countdown,
    Mixer,
    flat,
    population_for,
    step,
    weights,
)

GAME = ContributionGame(agents=4, rounds=5)
SHARED = {"estimator": Sampled(batch=7), "optimizer": "sgd", "outer_rate": 0.1}


@pytest.mark.slow
def test_each_seat_gets_the_update_of_its_own_rule_and_rate():
    rules = [Naive(**SHARED), LOLA(**SHARED), Naive(**SHARED | {"outer_rate": 0.3}), Frozen()]
    learner = PerAgent(rules)
    assert len(learner.kinds) == 3
    after, metrics = step(learner, GAME, population_for(GAME, learner, critic=None))
    for seat, rule in enumerate(rules):
        expected, _ = step(rule, GAME, population_for(GAME, rule, critic=None))
        np.testing.assert_allclose(weights(after[seat]), weights(expected[seat]), atol=1e-6)
    assert np.isnan(metrics["outer_kl"]).tolist() == [False, False, False, True]
    with pytest.raises(AxisError, match="3 learners cannot serve 4 agents"):
        population_for(GAME, PerAgent(rules[:3]))


@pytest.mark.slow
def test_agents_of_other_kinds_change_nothing_but_what_they_play():
    game, learner = ContributionGame(agents=3, rounds=5), LOLA(inner_rate=0.5, **SHARED)
    tables = population_for(game, learner, critic=None)
    stranger = Agent.create(game, policy=SMALL_GRU, key=KEY)
    mixed = Population.mix([tables, stranger, Agent.scripted(game, "always_defect")])
    assert eqx.tree_equal(mixed[3].policy.chosen, stranger.policy)

    # The same three tables, each now carrying the two other kinds along.
    carrying = learner.init(game, Population.stack(mixed.unstack()[:3]), KEY)
    after, expected = step(learner, game, carrying)[0], step(learner, game, tables)[0]
    table, gru, _ = after.agents.policy.options
    np.testing.assert_allclose(table.table, expected.agents.policy.table, atol=1e-6)
    np.testing.assert_array_equal(flat(gru), flat(carrying.agents.policy.options[1]))

    scores = evaluate(game, Population.stack(mixed.unstack()[2:]), KEY, estimator=Sampled(batch=7))
    assert scores["cooperation"][2] == 0 < scores["cooperation"][1]


class AlikeSeats(Countdown):
    symmetric = True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "network"),
    [(ChickenCoop(agents=6), TABLE), (AlikeSeats(agents=6, rounds=5), Mixer)],
    ids=["chicken coop", "a user's game and network"],
)
def test_the_other_rules_all_learn_in_one_game(game, network):
    aligning = AdvantageAlignment(**SHARED)
    rules = [
        SOS(**SHARED),
        LookAhead(**SHARED),
        PPO(**SHARED),
        SelfPlay(aligning, past_selves=2) if game.symmetric else aligning,
        Modelling(LOQA(**SHARED), policy=network, critic=network, batches=2),
        LOQA(**SHARED),
    ]
    learner = PerAgent(rules)

    @eqx.filter_jit
    def create():
        make = partial(Population.create, game, policy=network, critic=network, key=KEY)
        return learner.init(
            game, Population.mix([make(count=4), make(count=2, action_values=True)]), KEY
        )

    before = create()
    after, _ = step(learner, game, before)
    assert np.isfinite(flat(after)).all()
    for seat in range(6):
        assert (flat(after[seat].policy) != flat(before[seat].policy)).any(), seat
