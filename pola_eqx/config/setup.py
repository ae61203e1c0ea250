"""What one seed of an experiment trains: its game, its learner and its first agents."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.draws import check_tables
from pola_eqx.agents.groups import Group, group_indices, trained_seats
from pola_eqx.agents.population import Population
from pola_eqx.agents.roster import may_meet_copies
from pola_eqx.config.errors import keys_under, nearest
from pola_eqx.config.groups import groups_in
from pola_eqx.config.score_names import asks_for
from pola_eqx.core.axes import tree_broadcast, tree_index
from pola_eqx.core.counting import UNCOUNTED
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.keys import LATER_GROUPS
from pola_eqx.core.settings import Scalar
from pola_eqx.core.state_dict import from_state_dict, to_state_dict
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.nash import DISCOUNT, NASH_GAIN, checked_discount, nash_gain
from pola_eqx.evaluation.scores import evaluate
from pola_eqx.games.base import Game
from pola_eqx.hooks.applying import Scores, SeedHooks
from pola_eqx.hooks.base import Hook, founders
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.update import Algorithm
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.networks.base import Network, remembers
from pola_eqx.networks.spaces import ObservationSpace
from pola_eqx.strategies.base import Strategy
from pola_eqx.strategies.classics import Strategies, known_strategies, scripted_strategy
from pola_eqx.training.loop import TrainState, train
from pola_eqx.training.splitting import require_splittable

Seed = int | Int[Array, ""]


class NetworkSpec(eqx.Module):
    """Makes a table's network. Unlike partials, equal recipes share a compilation."""

    cls: type
    settings: dict[str, Any]

    def __call__(self, space: ObservationSpace, outputs: int, *, key: PRNGKeyArray) -> Network:
        return self.cls(space, outputs, key=key, **self.settings)


class GroupMaker(eqx.Module):
    """Makes a group's agents, which have one architecture.

    `weights` replace random ones, by name. `data` become the agents' own, and lead with their axis.
    """

    count: int
    policy: NetworkSpec | None = None
    critic: NetworkSpec | None = None
    action_values: bool = False
    scripted: str | Strategy | Network | None = None
    weights: dict[str, Array] = eqx.field(default_factory=dict)
    data: dict[str, Array] = eqx.field(default_factory=dict)

    def create(self, game: Game, key: PRNGKeyArray) -> Population:
        """The group's agents before the first update."""
        return self._without_data(game, key).annotate(data=self.data)

    def _without_data(self, game: Game, key: PRNGKeyArray) -> Population:
        if self.scripted is not None:
            return Population(tree_broadcast(Agent.scripted(game, self.scripted), self.count))
        assert self.policy is not None
        agents = Population.create(
            game,
            policy=self.policy,
            critic=self.critic,
            action_values=self.action_values,
            count=self.count,
            key=key,
        ).agents
        arrays = to_state_dict(agents)
        known = [name for name in arrays if name != "updates"]
        for name, given in self.weights.items():
            if name not in known:
                raise SettingError(f"weights.{name}", f"no such array; {nearest(name, known)}")
            if given.shape not in (shape := arrays[name].shape, shape[1:]):
                raise SettingError(
                    f"weights.{name}",
                    f"expected a shape of {list(shape[1:])}, or {list(shape)} with one for each "
                    f"agent, got {list(given.shape)}",
                )
            arrays[name] = jnp.broadcast_to(given, shape).astype(arrays[name].dtype)
        return Population(from_state_dict(agents, arrays))


class GivenAgents(GroupMaker):
    """A group whose agents were made in Python."""

    population: Population = eqx.field(kw_only=True)

    @classmethod
    def of(cls, population: Population) -> "GivenAgents":
        return cls(len(population), population=population)

    def create(self, game: Game, key: PRNGKeyArray) -> Population:
        return self.population


class SeedKeys(NamedTuple):
    """The random keys that a seed stands for."""

    weights: PRNGKeyArray
    training: PRNGKeyArray
    scores: PRNGKeyArray


def keys_of_seed(seed: Seed) -> SeedKeys:
    return SeedKeys(*jax.random.split(jax.random.key(seed), 3))


class Setup(eqx.Module):
    """All that a seed's training depends on, and how it is scored.

    `groups` make the agents of the `named_groups`. `strategies` are the user's own.
    `optional_scores` names those that are not always computed.
    """

    game: Game
    learner: Algorithm
    groups: tuple[GroupMaker, ...]
    scorer: Estimator
    graph: Graph = eqx.field(default_factory=Everyone)
    optional_scores: tuple[str, ...] = ()
    hooks: tuple[Hook, ...] = ()
    strategies: dict[str, Strategy | Network] = eqx.field(default_factory=dict)
    named_groups: tuple[Group, ...] = eqx.field(default=(), static=True)

    @eqx.filter_jit
    def start(self, seed: Seed) -> TrainState:
        """The state before the first update."""
        own = keys_of_seed(seed)
        state = TrainState.create(self.game, self.learner, self.create(own.weights), own.training)
        return self._hooks(seed).start(state)

    def create(self, key: PRNGKeyArray) -> Population:
        """Make the first agents, without their learner's state."""
        later_groups = jax.random.split(jax.random.fold_in(key, LATER_GROUPS), len(self.groups))
        keys = [key, *later_groups[1:]]
        parts = [group.create(self.game, key) for group, key in zip(self.groups, keys, strict=True)]
        return Population.mix(parts).annotate(groups=self.named_groups)

    def groups_now(self, state: TrainState) -> Int[Array, " agent"]:
        """Return the group of each place's agent, which a hook may have copied from another."""
        first = jnp.asarray(group_indices(self.named_groups, agents := len(state.population)))
        _, now = self._hooks(0).modules(state)
        return first[founders(to_state_dict(self.learner), to_state_dict(now), agents)]

    def update(self, seed: Seed, state: TrainState) -> tuple[TrainState, Scores]:
        """The state after one update and the changes that follow it, and the learner's metrics."""
        hooks = self._hooks(seed)
        state, metrics = train(*hooks.modules(state), state, 1)
        learned = {name: values[0] for name, values in metrics.items()}
        return hooks.change(state, lambda state: self.score(seed, state) | learned), learned

    def score(self, seed: Seed, state: TrainState) -> Scores:
        """Scores on episodes that training never sees, and the hooks' measures."""
        return self._hooks(seed).measure(state, self.plain_scores(seed, state))

    @jax.named_scope(UNCOUNTED)
    def plain_scores(self, seed: Seed, state: TrainState) -> Scores:
        """`score` without the measures."""
        game, learner = self._hooks(seed).modules(state)
        key = jax.random.fold_in(keys_of_seed(seed).scores, state.update)
        known = known_strategies(game, self.strategies)
        scores = evaluate(
            game,
            state.population,
            key,
            estimator=self.scorer,
            graph=learner.graph if isinstance(learner, Pool) else self.graph,
            vs_copy="vs_copy" in self.optional_scores,
            against={name: known[name] for name in known if f"vs_{name}" in self.optional_scores},
        )
        if (
            NASH_GAIN in self.optional_scores
            and may_meet_copies(game, self.named_groups, len(state.population)) is not None
        ):
            scores[NASH_GAIN] = nash_gain(game, state.population, key, discount=self.discount)
        return scores

    @property
    def discount(self) -> Scalar:
        """That of the agents' rules, if they agree on one."""
        assert isinstance(self.scorer, Sampled | Exact)
        return self.scorer.discount

    def stop(self, seed: Seed, state: TrainState, scores: Scores) -> Bool[Array, ""]:
        """Whether a hook says that the seed has trained enough."""
        return self._hooks(seed).stop(state, scores)

    def _hooks(self, seed: Seed) -> SeedHooks:
        return SeedHooks(self.hooks, self.game, self.learner, seed)


def make_setup(
    game: Game,
    learner: Algorithm,
    groups: tuple[GroupMaker, ...],
    graph: Graph,
    hooks: tuple[Hook, ...],
    strategies: Strategies,
    settings: dict[str, Any],
) -> tuple[Setup, dict[str, str]]:
    """The setup of a file's modules or of Python's, and the reason for each key without effect."""
    with keys_under("devices."):
        require_splittable(learner, settings["devices.split"])
    named = groups_in(settings)
    check_tables(trained_seats(named, settings["agents"], game.agents), graph)
    estimators, ignored = list(estimators_in(learner)), {}
    discounts = {float(x.discount) for x in estimators if isinstance(x, Sampled | Exact)}
    discount = discounts.pop() if len(discounts) == 1 else DISCOUNT
    scorer = Sampled(batch=settings["evaluation.episodes"], discount=discount)
    is_exact = bool(estimators) and all(isinstance(each, Exact) for each in estimators)
    if is_exact and settings["devices.split"] == "episodes":
        ignored["devices.split"] = "exact values play no episodes that could be split"
    # Exact scores depend on the discount, so all agents must have the same.
    if is_exact and eqx.tree_equal(*estimators):
        scorer, ignored["evaluation.episodes"] = estimators[0], "values are exact"
    optional = _optional_scores(game, learner, scorer, strategies, settings)
    if NASH_GAIN in optional:
        checked_discount(discount)
    setup = Setup(game, learner, groups, scorer, graph, optional, hooks, dict(strategies), named)
    return setup, ignored


def _optional_scores(
    game: Game, learner: Algorithm, scorer: Estimator, own: Strategies, settings: dict[str, Any]
) -> tuple[str, ...]:
    """Those that `settings` name, `vs_copy` in a pool, and one against each of `own`."""
    scored = game._scored_against
    classics = [name for name in known_strategies(game) if name not in scored]
    offered = ["vs_copy", NASH_GAIN, *(f"vs_{name}" for name in [*classics, *own])]
    unasked = ["vs_copy"] if isinstance(learner, Pool) else []
    for name in [*classics, *own]:
        if not (isinstance(scorer, Exact) and remembers(scripted_strategy(game, name, own))):
            unasked += [f"vs_{name}"] if name in own else []
        elif asks_for(f"vs_{name}", settings):
            raise SettingError(f"vs_{name}", "exact values cannot play a strategy with a memory")
    return tuple(name for name in offered if name in unasked or asks_for(name, settings))


def estimators_in(learner: Algorithm) -> Iterator[Estimator]:
    """The estimator of each agent's rule, or the one that they all have."""
    for node in jax.tree.leaves(learner, is_leaf=lambda x: isinstance(x, Estimator | PerAgent)):
        if isinstance(node, Estimator):
            yield node
        elif isinstance(node, PerAgent):
            for kind in node.kinds:
                arrays = jax.tree.leaves(eqx.filter(kind, eqx.is_array))
                for place in range(len(arrays[0]) if arrays else 1):
                    yield from estimators_in(tree_index(kind, place))
