"""A rule, with its own rates, for each agent."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.population import Population
from pola_eqx.agents.validation import validates_population
from pola_eqx.core.axes import Batched, stack, static_signature, tree_index
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.loops import filter_switch
from pola_eqx.core.overrides import overridden
from pola_eqx.core.settings import Scalar, as_scalar
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.base import AnyPopulation, Learner
from pola_eqx.learners.checks import (
    POPULATION_HOOKS,
    checked_update,
    refuse_one_table_hooks,
    refuse_skipped_hooks,
)
from pola_eqx.learners.table import CoPlayers

_Update = Callable[[Learner, Agent], tuple[Agent, dict[str, Scalar]]]


class PerAgent(Learner):
    """Agent i learns by `learners[i]`. A metric that its rule lacks is NaN.

    Learners that differ only in their numbers compile once, together. If all are equal, the
    update is that of the one learner, with any batch or weights that it shares among agents.

    Args:
        learners: A rule for each agent of the population.
        separate: Keep the agents apart even if all the learners are equal.
    """

    _improve_says_all: ClassVar[bool] = True

    kinds: tuple[Learner, ...]  # learners of one static signature, as a batch
    kind_of_seat: Int[Array, " agent"]
    place_of_seat: Int[Array, " agent"]
    all_equal: bool = eqx.field(default=False, static=True)

    def __init__(self, learners: Sequence[Learner], *, separate: bool = False) -> None:
        if not learners:
            raise SettingError("learners", "expected at least one")
        if len({learner.order for learner in learners}) != 1:
            raise SettingError("order", "expected learners that all have the same order")
        self.all_equal = not separate and _all_equal(learners)
        batches: dict[object, list[Learner]] = {}
        kinds, places = [], []
        for learner in learners:
            signature = static_signature(learner)
            batch = batches.setdefault(signature, [])
            if not (self.all_equal and batch):
                batch.append(learner)
            kinds.append(list(batches).index(signature))
            places.append(len(batch) - 1)
        self.kinds = tuple(map(stack, batches.values()))
        self.kind_of_seat, self.place_of_seat = jnp.array([kinds, places])
        self.order = learners[0].order

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> tuple[PyTree, ...]:
        """A state for every kind of rule, as all agents must have the same arrays."""
        kinds = range(len(self.kinds))
        return tuple(self._rule(kind, 0).initial_state(game, agent, key) for kind in kinds)

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        if len(self.kind_of_seat) not in (1, game.agents):
            raise AxisError(f"{len(self.kind_of_seat)} learners cannot serve {game.agents} seats")
        return self._by_own_rule(
            lambda rule, own: _improve(rule, game, own, others, seat, key),
            agent,
            seat % len(self.kind_of_seat),
        )

    def improve_in_pool(
        self, agent: Agent, co_players: CoPlayers, key: PRNGKeyArray
    ) -> tuple[Agent, dict[str, Scalar]]:
        refuse_one_table_hooks(self, instead="improve_in_pool too")
        if len(self.kind_of_seat) != 1:
            raise SettingError("learner", "in a pool, only the library's wrappers take a PerAgent")
        return self._by_own_rule(
            lambda rule, own: _improve_in_pool(rule, own, co_players, key), agent, 0
        )

    @validates_population
    def init(self, game: Game, population: Batched[Population, "agent"], key: PRNGKeyArray) -> Any:
        if not self._acts_as_one(len(population)):
            return super().init(game, population, key)
        return _with_state_in_tuple(self._rule(0, 0).init(game, population, key))

    @validates_population
    def step(
        self, game: Game, population: Batched[AnyPopulation, "agent"], key: PRNGKeyArray
    ) -> tuple[Batched[AnyPopulation, "agent"], dict[str, Float[Array, " agent"]]]:
        state = population.agents.learner_state
        if not (self._acts_as_one(len(population)) and type(state) is tuple and len(state) == 1):
            return super().step(game, population, key)
        plain = Population(replace(population.agents, learner_state=state[0]))
        stepped, metrics = self._rule(0, 0).step(game, plain, key)
        return _with_state_in_tuple(stepped), metrics

    def _acts_as_one(self, agents: int) -> bool:
        hooks = {*POPULATION_HOOKS, "initial_state", "improve", "improve_in_pool"} - {
            "init",
            "step",
        }
        fits = len(self.kind_of_seat) == agents
        return self.all_equal and fits and not overridden(self, PerAgent, *hooks)

    def _check(self, game: Game, agents: int) -> None:
        if len(self.kind_of_seat) != agents:
            raise AxisError(f"{len(self.kind_of_seat)} learners cannot serve {agents} agents")
        for kind in self.kinds:
            refuse_skipped_hooks("PerAgent (groups, or a list of rates)", kind)
            tree_index(kind, 0)._check(game, agents)

    def _for_agent(self, index: Int[Array, ""]) -> Learner:
        """The same rules, with a single entry that holds for every seat."""

        def as_agent(kind: Learner) -> Learner:
            return eqx.filter_vmap(lambda rule: rule._for_agent(index))(kind)

        nested = tuple(as_agent(k) if _holds_per_agent(k) else k for k in self.kinds)
        return eqx.tree_at(
            lambda own: (own.kind_of_seat, own.place_of_seat, own.kinds),
            self,
            (self.kind_of_seat[index, None], self.place_of_seat[index, None], nested),
        )

    def _rule(self, kind: int, entry: int | Int[Array, ""]) -> Learner:
        """The learner of that entry if it is of this kind, and otherwise any of this kind."""
        place = jnp.where(self.kind_of_seat[entry] == kind, self.place_of_seat[entry], 0)
        return tree_index(self.kinds[kind], 0 if self.all_equal else place)

    def _by_own_rule(
        self, update: _Update, agent: Agent, entry: int | Int[Array, ""]
    ) -> tuple[Agent, dict[str, Scalar]]:
        states, kinds = agent.learner_state, range(len(self.kinds))

        def by_kind(kind: int) -> tuple[Agent, dict[str, Scalar]]:
            own = replace(agent, learner_state=states[kind])
            own, metrics = update(self._rule(kind, entry), own)
            new_states = (*states[:kind], own.learner_state, *states[kind + 1 :])
            return replace(own, learner_state=new_states), metrics

        names = [name for kind in kinds for name in eqx.filter_eval_shape(by_kind, kind)[1]]

        def branch(kind: int) -> Callable[[], tuple[Agent, dict[str, Scalar]]]:
            def with_all_metrics() -> tuple[Agent, dict[str, Scalar]]:
                agent, metrics = by_kind(kind)
                return agent, dict.fromkeys(names, as_scalar(jnp.nan)) | metrics

            return with_all_metrics

        return filter_switch(self.kind_of_seat[entry], [branch(kind) for kind in kinds])


def sole_rule(learner: Learner) -> Learner:
    """The one rule of a `PerAgent` whose rules are all equal, and otherwise `learner` itself."""
    if isinstance(learner, PerAgent) and learner.all_equal:
        return tree_index(learner.kinds[0], 0)
    return learner


# Both are jitted, so that asking for a rule's metrics does not trace it a second time.
@eqx.filter_jit
def _improve(rule: Learner, game: Game, agent: Agent, *rest: Any) -> tuple[Agent, dict]:
    return checked_update(agent, rule.improve(game, agent, *rest))


@eqx.filter_jit
def _improve_in_pool(rule: Learner, agent: Agent, *rest: Any) -> tuple[Agent, dict]:
    return checked_update(agent, rule.improve_in_pool(agent, *rest))


def _all_equal(learners: Sequence[Learner]) -> bool:
    if any(map(is_tracer, jax.tree.leaves(learners))):
        return False
    with jax.ensure_compile_time_eval():
        return bool(eqx.tree_equal(*learners))


def _holds_per_agent(learner: Learner) -> bool:
    nodes = jax.tree.leaves(learner, is_leaf=lambda node: isinstance(node, PerAgent))
    return any(isinstance(node, PerAgent) for node in nodes)


def _with_state_in_tuple(population: Population) -> Any:
    agents = population.agents
    return Population(replace(agents, learner_state=(agents.learner_state,)))
