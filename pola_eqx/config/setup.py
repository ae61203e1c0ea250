"""The one description of what a run trains, and the programs of one of its seeds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pola_eqx.agents.draws import check_tables
from pola_eqx.agents.groups import Group, group_indices, trained_seats
from pola_eqx.agents.population import Population
from pola_eqx.agents.roster import may_meet_copies
from pola_eqx.config.errors import keys_under
from pola_eqx.config.score_names import asks_for
from pola_eqx.core.axes import replace_unchecked
from pola_eqx.core.counting import UNCOUNTED
from pola_eqx.core.graphs import Everyone
from pola_eqx.core.settings import Scalar, as_optional_scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.exact import Exact, chain_of
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.nash import NASH_GAIN, nash_gain
from pola_eqx.evaluation.scores import EPISODES, evaluate
from pola_eqx.games.base import Game
from pola_eqx.games.society.game import Society
from pola_eqx.hooks.applying import Scores, SeedHooks, check_hook
from pola_eqx.hooks.base import Hook, find_founders
from pola_eqx.learners.per_agent import discounts_by_agent, learning_agents, rule_ids
from pola_eqx.learners.update import Algorithm
from pola_eqx.networks.base import remembers
from pola_eqx.strategies.classics import Strategies, known_strategies, scripted_strategy
from pola_eqx.training.loop import TrainState, first_state, replay_of_update, train
from pola_eqx.training.splitting import require_splittable

Seed = int | Int[Array, ""]


class Modules(eqx.Module):
    """What to train. `run` and `sweep` take it in place of a file, which only constructs one.

    Attributes:
        game: The game.
        learner: The rule. If it holds a `Pool`, that one's graph serves the scores too.
        population: A function that makes the agents from a random key, so that each seed has its
            own. Or a population, from which all seeds start. Either way, the learner's state
            starts afresh.
        hooks: Hooks that belong with these modules. They come before those given to `run`.
        strategies: Your own strategies by name. Each gives every agent a score `vs_<name>`.
        groups: Named groups of the agents, in order, unless the population has them already.
    """

    game: Game
    learner: Algorithm
    population: Population | Callable[[PRNGKeyArray], Population]
    hooks: Sequence[Hook] = ()
    strategies: Strategies = eqx.field(default_factory=dict)
    groups: Sequence[Group] = ()


class SeedKeys(NamedTuple):
    """The random keys that a seed stands for."""

    weights: PRNGKeyArray
    training: PRNGKeyArray
    scores: PRNGKeyArray


def keys_of_seed(seed: Seed) -> SeedKeys:
    return SeedKeys(*jax.random.split(jax.random.key(seed), 3))


class Setup(Modules):
    """Modules, and how they are scored. Its methods are the programs of one seed.

    `discount` overrides that of the rules in scores. `optional_scores` names those that are not
    always computed.
    """

    episodes: int = EPISODES
    is_exact: bool = False
    discount: Scalar | None = None
    optional_scores: tuple[str, ...] = ()

    @eqx.filter_jit
    def start(self, seed: Seed) -> TrainState:
        """Return the state before the first update."""
        own = keys_of_seed(seed)
        state = first_state(self.game, self.learner, self.create(own.weights), own.training)
        return self._hooks(seed).start(state)

    def create(self, key: PRNGKeyArray) -> Population:
        """Make the first agents, without their learner's state."""
        make = self.population
        agents = Population.mix([make]) if isinstance(make, Population) else make(key)
        return agents.annotate(groups=self.groups)

    def groups_now(self, state: TrainState) -> Int[Array, " agent"]:
        """Return the group of each place's agent, which a hook may have copied from another."""
        first = jnp.asarray(group_indices(self.groups, agents := len(state.population)))
        _, now = self._hooks(0).modules(state)
        return first[find_founders(rule_ids(self.learner), rule_ids(now), agents)]

    def learners_now(self, state: TrainState) -> Bool[Array, " agent"]:
        """Mark the agents that learn, under the rules that hooks have left them."""
        return learning_agents(self._hooks(0).modules(state)[1], len(state.population))

    def update(self, seed: Seed, state: TrainState) -> tuple[TrainState, Scores]:
        """The state after one update and the changes that follow it, and the learner's metrics."""
        hooks = self._hooks(seed)
        state, metrics = train(*hooks.modules(state), state, 1)
        learned = {name: values[0] for name, values in metrics.items()}
        return hooks.change(state, lambda state: self.score(seed, state) | learned), learned

    def replays(self, seed: int, state: TrainState) -> list[eqx.Partial]:
        """Return the two parts of `update` in which a failed `state` can have failed."""
        of_hooks = eqx.Partial(self._nans_of_hooks, seed=jnp.asarray(seed), state=state)
        return [replay_of_update(*self._hooks(seed).modules(state), state), of_hooks]

    def _nans_of_hooks(self, seed: Seed, state: TrainState) -> dict[str, Array]:
        # The learner's metrics are not kept, so those of the next update stand in.
        game, learner = (hooks := self._hooks(seed)).modules(state)
        _, learned = learner.step(game, state.population, state.key)
        return hooks.nans_of_changes(state, self.score(seed, state) | learned)

    def score(self, seed: Seed, state: TrainState) -> Scores:
        """Scores on episodes that training never sees, and the hooks' measures."""
        return self._hooks(seed).measure(state, self.plain_scores(seed, state))

    @jax.named_scope(UNCOUNTED)
    def plain_scores(self, seed: Seed, state: TrainState) -> Scores:
        """`score` without the measures."""
        game, learner = self._hooks(seed).modules(state)
        key = jax.random.fold_in(keys_of_seed(seed).scores, state.update)
        known, scorer = known_strategies(game, self.strategies), self.scorer_for(learner)
        scores = evaluate(
            game,
            state.population,
            key,
            estimator=scorer,
            graph=learner.parts().graph,
            vs_copy="vs_copy" in self.optional_scores,
            against={name: known[name] for name in known if f"vs_{name}" in self.optional_scores},
        )
        may_copy = may_meet_copies(game, tuple(self.groups), len(state.population)) is not None
        if NASH_GAIN in self.optional_scores and may_copy:
            discounts = self.discounts(learner, len(state.population))
            scores[NASH_GAIN] = nash_gain(game, state.population, key, discount=discounts)
        return scores

    def scorer_for(self, learner: Algorithm) -> Sampled | Exact:
        """Return the library's own estimator, with the discount that `learner` now has."""
        discount = learner.parts().discount if self.discount is None else self.discount
        scorer = Exact() if self.is_exact else Sampled(batch=self.episodes)
        return replace_unchecked(scorer, discount=discount)  # which may be NaN

    def discounts(self, learner: Algorithm, agents: int) -> Float[Array, " {agents}"]:
        """Return each agent's own discount, or for one without that of the others, or NaN."""
        if self.discount is not None:
            return jnp.full(agents, self.discount)
        own = discounts_by_agent(learner, agents)
        return jnp.where(jnp.isnan(own), learner.parts().discount, own)

    def stop(self, seed: Seed, state: TrainState, scores: Scores) -> Bool[Array, ""]:
        """Whether a hook says that the seed has trained enough."""
        return self._hooks(seed).stop(state, scores)

    def _hooks(self, seed: Seed) -> SeedHooks:
        return SeedHooks(tuple(self.hooks), self.game, self.learner, seed)


def setup_of(modules: Modules, settings: dict[str, Any]) -> tuple[Setup, dict[str, str]]:
    """Return the setup of `modules` under a run's settings, and why any of those have no effect."""
    game, learner, ignored = modules.game, modules.learner, {}
    for hook in modules.hooks:
        check_hook(hook)
    with keys_under("devices."):
        require_splittable(learner, settings["devices.split"])
    parts, discount = learner.parts(), as_optional_scalar(settings.get("evaluation.discount"))
    seats = trained_seats(tuple(modules.groups), settings["agents"], game.agents)
    check_tables(seats, parts.graph or Everyone())

    is_exact = has_exact_scores(game, learner, discount)
    optional = _optional_scores(modules, is_exact, settings)
    if is_exact:
        ignored["evaluation.episodes"] = "values are exact"
    if settings["devices.split"] == "episodes" and has_exact_scores(game, learner, 0.0):
        ignored["devices.split"] = "exact values play no episodes that could be split"
    episodes = EPISODES if is_exact else settings["evaluation.episodes"]
    scoring = {"episodes": episodes, "is_exact": is_exact, "discount": discount}
    return Setup(**vars(modules), **scoring, optional_scores=optional), ignored


def has_exact_scores(game: Game, learner: Algorithm, discount: Any = None) -> bool:
    """Return True if all the rules use exact values, and the library's can score them alike."""
    estimators = learner.parts().estimators
    if not (estimators and all(isinstance(each, Exact) for each in estimators)):
        return False
    try:  # a subclass of `Exact` may play a game that the library's cannot
        if not isinstance(game, Society):
            eqx.filter_eval_shape(chain_of, game)
    except SettingError:
        return False
    return discount is not None or not np.isnan(learner.parts().discount)


def _optional_scores(modules: Modules, is_exact: bool, settings: dict[str, Any]) -> tuple[str, ...]:
    """Name those that `settings` ask for, `vs_copy` in a pool, and one for each own strategy."""
    game, own = modules.game, modules.strategies
    classics = [name for name in known_strategies(game) if name not in game._scored_against]
    offered = ["vs_copy", NASH_GAIN, *(f"vs_{name}" for name in [*classics, *own])]
    unasked = [] if modules.learner.parts().graph is None else ["vs_copy"]
    for name in [*classics, *own]:
        if not (is_exact and remembers(scripted_strategy(game, name, own))):
            unasked += [f"vs_{name}"] if name in own else []
        elif asks_for(f"vs_{name}", settings):
            raise SettingError(f"vs_{name}", "exact values cannot play a strategy with a memory")
    return tuple(name for name in offered if name in unasked or asks_for(name, settings))
