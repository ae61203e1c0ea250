"""A rule, with its own rates, for each agent."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.groups import Group, sharing_weights
from pola_eqx.core.axes import Index, replace_unchecked, stack, static_signature, tree_index
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.loops import filter_switch
from pola_eqx.core.settings import Scalar, as_scalar
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner, run_update
from pola_eqx.learners.frozen import is_frozen
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.table import CoPlayers, Others, Seat, Table, same_table
from pola_eqx.learners.update import Algorithm, UpdateResult


class PerAgent(Learner):
    """Agent i learns by `learners[i]`. A metric that its rule lacks is NaN.

    Learners that differ only in their numbers compile once, together. The agents share no batch
    and no weights, even under equal rules: for that, train them by the one rule itself.

    Args:
        learners: A rule for each agent of the population.
    """

    kinds: tuple[Learner, ...]  # learners of one static signature, as a batch
    kind_of_seat: Int[Array, " agent"]
    place_of_seat: Int[Array, " agent"]

    def __init__(self, learners: Sequence[Learner]) -> None:
        if not learners:
            raise SettingError("learners", "expected at least one")
        if len({learner.order for learner in learners}) != 1:
            raise SettingError("order", "expected learners that all have the same order")
        batches: dict[object, list[Learner]] = {}
        kinds, places = [], []
        for learner in learners:
            batch = batches.setdefault(signature := static_signature(learner), [])
            kinds.append(list(batches).index(signature))
            places.append(len(batch))
            batch.append(learner)
        self.kinds = tuple(map(stack, batches.values()))
        self.kind_of_seat, self.place_of_seat = jnp.array([kinds, places])
        self.order = learners[0].order

    @property
    def action_values(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return any(kind.action_values for kind in self.kinds)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> tuple[PyTree, ...]:
        """Create a state for every kind of rule, as all agents must have the same arrays."""
        kinds = range(len(self.kinds))
        return tuple(self._rule(kind, 0).initial_state(game, agent, key) for kind in kinds)

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        return self._switch(agent, same_table(Table(game, others, seat)), key)

    def improve_in_pool(
        self, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray
    ) -> UpdateResult:
        return self._switch(agent, co_players, key)

    def parts(self) -> Parts:
        held = [kind.parts() for kind in self.kinds]

        def rule_of(agent: Index) -> Learner:
            kind = 0 if len(held) == 1 else self.kind_of_seat[agent]
            if is_tracer(kind):  # so the choice among the kinds must be compiled too
                return self._select_rules(jnp.asarray(agent)[None])
            return self._rule(int(kind), agent).parts().rule_of(agent)

        return Parts(
            [rule for each in held for rule in each.rules],
            [self, *(layer for each in held for layer in each.layers)],
            rule_of,
            only_self_play=all(each.only_self_play for each in held),
        )

    def _check_size(self, game: Game, agents: int) -> None:
        if (entries := self.kind_of_seat.shape[-1]) != agents:
            raise AxisError(f"{entries} learners cannot serve {agents} agents")

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        super()._check_groups(game, groups, agents)
        if is_tracer(self.kind_of_seat):
            return
        for name, members in sharing_weights(groups, agents).items():
            rules = [self._rule(int(self.kind_of_seat[each]), int(each)) for each in members]
            if not any(map(is_tracer, jax.tree.leaves(rules))) and not eqx.tree_equal(*rules):
                raise SettingError(f"group.{name}.share_weights", "its agents' rules differ")

    def _select_rules(self, agents: Int[ArrayLike, " agent"]) -> Any:
        # JAX clamps indices, so a single entry holds for every agent. In a stored run, a
        # `PerAgent` may be among the rules of another, whose axis then comes first.
        kinds, places = self.kind_of_seat[..., agents], self.place_of_seat[..., agents]
        selected = super()._select_rules(agents)
        return replace_unchecked(selected, kind_of_seat=kinds, place_of_seat=places)

    def _rule(self, kind: int, entry: Index) -> Learner:
        """Return the learner of that entry if it is of this kind, or else any of this kind."""
        place = jnp.where(self.kind_of_seat[entry] == kind, self.place_of_seat[entry], 0)
        return tree_index(self.kinds[kind], place)

    def _switch(self, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray) -> UpdateResult:
        """Update the agent by its own rule, with a `lax.switch` over the kinds."""
        states, kinds, entry = agent.learner_state, range(len(self.kinds)), 0
        if (entries := len(self.kind_of_seat)) > 1:  # as in a trial, where entries are seats
            if entries != (table := co_players(0)).game.agents:
                raise AxisError(f"{entries} learners cannot serve {table.game.agents} seats")
            entry = table.seat

        def branch(kind: int, nan_metrics: dict[str, Scalar]) -> UpdateResult:
            own = replace(agent, learner_state=states[kind])
            own, metrics = _run_update(self._rule(kind, entry), own, co_players, key)
            new_states = (*states[:kind], own.learner_state, *states[kind + 1 :])
            return replace(own, learner_state=new_states), nan_metrics | metrics

        names = [name for kind in kinds for name in eqx.filter_eval_shape(branch, kind, {})[1]]
        nan_metrics = dict.fromkeys(names, as_scalar(jnp.nan))
        branches = [partial(branch, kind, nan_metrics) for kind in kinds]
        return filter_switch(self.kind_of_seat[entry], branches)


# Jitted, so that asking for a rule's metrics does not trace it a second time.
_run_update = eqx.filter_jit(run_update)


def select_rules(learner: Algorithm, agents: Int[ArrayLike, " agent"]) -> Any:
    """Return `learner`, in which any `PerAgent` gives agent i the rule of `agents[i]`."""
    return learner._select_rules(agents)


def rule_ids(learner: Algorithm) -> Int[Array, " agent"] | None:
    """Return a number for each agent's entry in a `PerAgent`, if `learner` has one.

    Each agent begins with a number of its own, which `select_rules` copies with its rule.
    """
    layer = _outermost_per_agent(learner)
    return layer and len(layer.kind_of_seat) * layer.kind_of_seat + layer.place_of_seat


def discounts_by_agent(learner: Algorithm, agents: int) -> Float[Array, " {agents}"]:
    """Return the discount of each agent's estimators, or NaN if it has none or they differ."""
    return _by_agent(learner, agents, lambda rule: rule.parts().discount)


def learning_agents(learner: Algorithm, agents: int) -> Bool[Array, " {agents}"]:
    """Mark the agents that are neither frozen nor scripted."""
    return agents_under(learner, agents, lambda rule: not is_frozen(rule))


def agents_under(
    learner: Algorithm, agents: int, is_wanted: Callable[[Any], bool]
) -> Bool[Array, " {agents}"]:
    """Mark the agents whose rule, inside any wrappers, is of a wanted class."""
    return _by_agent(learner, agents, lambda own: any(map(is_wanted, own.parts().rules)))


def _by_agent(learner: Algorithm, agents: int, read: Callable[[Algorithm], Any]) -> Array:
    if (layer := _outermost_per_agent(learner)) is None:
        return jnp.full(agents, read(learner))

    def of_agent(agent: Int[Array, ""]) -> Array:
        by_kind = [read(layer._rule(kind, agent)) for kind in range(len(layer.kinds))]
        return jnp.stack(by_kind)[layer.kind_of_seat[agent]]

    return jax.vmap(of_agent)(jnp.arange(agents))


def _outermost_per_agent(learner: Algorithm) -> PerAgent | None:
    return next((layer for layer in learner.parts().layers if isinstance(layer, PerAgent)), None)
