"""No option may let the program grow with agents, rounds or steps."""

from functools import partial

import equinox as eqx
import jax
import pytest

from benchmarks import list_baseline
from pola_eqx import (
    LOLA,
    LOQA,
    MLP,
    POLA,
    PPO,
    SOS,
    AdvantageAlignment,
    Agent,
    ChickenCoop,
    CoinGame,
    ContributionGame,
    Donation,
    Exact,
    Frozen,
    Modelling,
    Naive,
    PerAgent,
    Population,
    ResponseShaping,
    Ring,
    Sampled,
    SelfPlay,
    Society,
    Tandem,
    TrainState,
    evaluate,
    train,
)
from pola_eqx.diagnostics.equations import count_equations
from tests.helpers import KEY, SMALL_GRU, TABLE, Scale, slow, slow_except

SHARE = partial(ContributionGame, observation="share")
SMALL = {"agents": 3, "rounds": 5, "outer_steps": 2, "inner_steps": 3}
LARGE = {"agents": 67, "rounds": 53, "outer_steps": 199, "inner_steps": 7}


def even_coop(agents, rounds):
    return ChickenCoop(agents=agents + 1, rounds=rounds)


def society(agents, rounds, **settings):
    return Society(Donation(rounds=rounds), agents + 1, norm="stern_judging", **settings)


OPTIONS = {
    "society, shared batches": {"game": society, "network": TABLE, "rule": SOS},
    "society, leaving on a ring": {
        "game": partial(society, partners="leave", assessment="private", graph=Ring()),
        "network": TABLE,
        "rule": LOQA,
    },
    "published": {},
    "coin": {"game": partial(CoinGame, grid=11), "network": partial(MLP, hidden=5)},
    "table, turns": {
        "game": SHARE,
        "network": TABLE,
        "order": "turns",
    },
    "no critic, reverse kl, sgd": {
        "game": partial(ContributionGame, observation="own_and_share"),
        "critic": False,
        "estimator": Sampled(reverse_kl=True),
        "optimizer": "sgd",
    },
    "kept state, fixed inner critics": {
        "network": partial(MLP, hidden=5),
        "keep_optimizer_state": True,
        "inner_critic_learns": False,
    },
    "lola": {"rule": LOLA},
    "naive": {"rule": Naive},
    "opponent models": {"network": TABLE, "wrap": partial(Modelling, policy=TABLE, critic=TABLE)},
    "exact, stopping rule, models": {
        "game": SHARE,
        "network": TABLE,
        "critic": False,
        "estimator": Exact(),
        "outer_tolerance": 1e-8,
        "wrap": partial(Modelling, policy=TABLE, steps=9, tolerance=1e-7),
    },
    "sos, tandem": {"game": Tandem, "network": TABLE, "rule": SOS, "estimator": Exact()},
    "ppo, chicken coop": {"game": even_coop, "network": TABLE, "rule": PPO, "exploration": 0.1},
    "advantage alignment": {"rule": AdvantageAlignment, "network": TABLE},
    "response shaping": {"rule": ResponseShaping, "game": SHARE, "critic": False, "hidden": 4},
    "loqa, past selves": {"rule": LOQA, "network": TABLE, "wrap": partial(SelfPlay, past_selves=5)},
}


def equations(sizes, game=None, network=SMALL_GRU, critic=True, rule=POLA, wrap=None, **options):
    game = game or (SHARE if network is TABLE else ContributionGame)
    game = game(agents=sizes["agents"], rounds=sizes["rounds"])
    steps = {name: sizes[name] for name in ("outer_steps", "inner_steps") if rule is POLA}
    learner = rule(**steps, **options)
    learner = wrap(learner) if wrap else learner

    def run(key):
        population = Population.create(
            game,
            policy=network,
            critic=network if critic else None,
            action_values=rule.action_values,
            key=key,
        )
        return learner.step(game, learner.init(game, population, key), key)

    return count_equations(jax.make_jaxpr(run)(KEY).jaxpr)


# `replay` has a second form for a batch of eight or fewer. Two of these replay a batch whose size
# follows the agents, and shared batches have a second form for fewer agents than weights. Both of
# their sizes must be past that.
BATCH_FOLLOWS_AGENTS = (
    "exact, stopping rule, models",
    "ppo, chicken coop",
    "society, shared batches",
)


@pytest.mark.parametrize("name", slow_except(OPTIONS, "published", "ppo, chicken coop"))
def test_the_program_is_the_same_size_for_any_agents_rounds_and_steps(name):
    small = SMALL | {"agents": 19} if name in BATCH_FOLLOWS_AGENTS else SMALL
    assert equations(small, **OPTIONS[name]) == equations(LARGE, **OPTIONS[name])


@pytest.mark.parametrize(
    ("make_game", "network", "estimator"),
    [
        (ContributionGame, SMALL_GRU, None),
        slow(partial(CoinGame, grid=11), partial(MLP, hidden=5), None),
        slow(SHARE, TABLE, Exact()),
        slow(Tandem, TABLE, Exact()),
        slow(even_coop, TABLE, None),
        slow(society, TABLE, None),
    ],
    ids=["contribution", "coin", "exact", "tandem", "chicken coop", "society"],
)
def test_the_scores_do_not_grow(make_game, network, estimator):
    def scoring(agents, rounds):
        game = make_game(agents=agents, rounds=rounds)

        def run(key):
            population = Population.create(game, policy=network, key=key)
            return evaluate(game, population, key, estimator=estimator)

        return count_equations(jax.make_jaxpr(run)(KEY).jaxpr)

    assert scoring(19 if network is TABLE else 3, 5) == scoring(67, 53)


def test_the_loop_over_updates_does_not_grow():
    def training(agents, updates):
        game = SHARE(agents=agents)

        def run(key):
            population = Population.create(game, policy=TABLE, key=key)
            return train(game, Scale(), TrainState.create(game, Scale(), population, key), updates)

        return count_equations(jax.make_jaxpr(run)(KEY).jaxpr)

    assert training(3, 2) == training(67, 101)


def test_a_mixed_population_grows_only_with_its_kinds():
    def mixed(agents):
        game = ContributionGame(agents=agents, observation="own_and_share")
        rates = [Naive(outer_rate=0.01 * seat) for seat in range(agents - 2)]
        learner = PerAgent([LOLA(), Frozen(), *rates])

        def run(key):
            shaper = Agent.create(game, policy=partial(MLP, hidden=5), key=key)
            rest = Population.create(game, policy=TABLE, count=agents - 2, key=key)
            population = Population.mix([shaper, Agent.scripted(game, "tit_for_tat"), rest])
            return train(game, learner, TrainState.create(game, learner, population, key), 2)[1]

        return count_equations(jax.make_jaxpr(run)(KEY).jaxpr)

    assert mixed(5) == mixed(67)


def test_the_count_does_see_a_python_loop_over_agents():
    def listed(agents):
        game = ContributionGame(agents=agents)
        population = Population.create(game, policy=TABLE, key=KEY).unstack()
        jaxpr, *_ = eqx.filter_make_jaxpr(list_baseline.update)(
            game, POLA(inner_steps=0), population, KEY
        )
        return count_equations(jaxpr.jaxpr)

    assert listed(3) > 1.5 * listed(2)
