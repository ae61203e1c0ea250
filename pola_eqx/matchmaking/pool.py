"""Learning in a pool: among co-players who are drawn anew at each outer step.

A population of N agents plays a game of k ≤ N seats. At each outer step, agent i

1. draws a seat and k - 1 co-players: other agents as they are or once were, or scripted ones;
2. looks ahead, if its rule does, for those co-players only, from the copies that were drawn;
3. steps its own policy, whose penalty stays anchored where the update began.

So an update costs N k, and the shaping signal does not fade as N grows.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.draws import check_tables, draw_table
from pola_eqx.agents.groups import Group, has_listed_seats, trained_seats
from pola_eqx.agents.population import Population, seats_of
from pola_eqx.agents.roster import SCRIPTED, trained_roster
from pola_eqx.core.axes import Batched, Index, in_seat_order, seats_from
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.keys import CO_PLAYER_SOURCES
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar, as_scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.play import known_valid
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import require_discrete
from pola_eqx.games.wrappers.trembling import Trembling
from pola_eqx.learners.base import run_update
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.table import Table, same_table, seat_unchecked
from pola_eqx.learners.update import AgentIndex, PopulationUpdate, UpdateResult
from pola_eqx.matchmaking.seating import (
    NONE,
    Past,
    Seating,
    check_seating,
    nan_unless_valid,
    with_past_selves,
    with_scripted,
)
from pola_eqx.matchmaking.self_play import SelfPlay
from pola_eqx.matchmaking.wrapper import Wrapper
from pola_eqx.networks.base import Network
from pola_eqx.strategies.base import Strategy
from pola_eqx.strategies.classics import scripted_strategy

SCRIPTED_WEIGHT = Setting("Weight of this strategy among the co-players.", 0)
_SELF_PLAY_IGNORES_IT = (
    "self-play meets only its own copies, and would ignore the pool's co-players. "
    "For its own past, set opponents.past_selves"
)


class PoolState(eqx.Module):
    """An agent's learner state in a pool that keeps snapshots.

    Attributes:
        past: Its snapshots.
        inner: The state of its rule.
    """

    past: Past
    inner: PyTree


def _as_weights(weights: Mapping[str, Any]) -> dict[str, Scalar]:
    """Sort by name, as JAX does, since a `Seating` refers to strategies by their position."""
    return {name: as_scalar(weights[name]) for name in sorted(weights)}


class Pool(Wrapper):
    """Trains a population by any rule, among opponents that are sampled at each outer step.

    Each co-player is drawn by itself: from the `present`, the `past` or a `scripted` strategy,
    with chances in proportion to those weights. `Pool(POLA(), present=0, past=1)` meets only past
    copies of the other agents. For another way to draw, override `draw`.

    A pool is an `Algorithm`, and so goes around any other wrapper, as in `Pool(PerAgent(rules))`.

    Attributes:
        learner: The rule.
        scripted: A weight for each strategy, by name: a classic, the game's, or in `strategies`.
        strategies: Your own strategies, by the names that `scripted` gives them.
        graph: Who may meet whom. Pass the same one to `evaluate`.
    """

    _: KW_ONLY
    present: Annotated[Scalar, Setting("Weight of other agents as they are now.", 0)] = eqx.field(
        default=1.0, converter=as_scalar
    )
    past: Annotated[
        Scalar | None, Setting("Weight of other agents as they were at any update so far.", 0)
    ] = eqx.field(default=None, converter=as_optional_scalar)
    scripted: dict[str, Scalar] = eqx.field(default_factory=dict, converter=_as_weights)
    strategies: dict[str, Strategy | Network] = eqx.field(default_factory=dict)
    snapshots: Annotated[int, Setting("The most past copies that are kept of each agent.", 2)] = 32
    graph: Graph = eqx.field(default_factory=Everyone)
    trembles: Annotated[
        Scalar | None, Setting("Chance that an action is replaced by another, in training.", 0, 1)
    ] = eqx.field(default=None, converter=as_optional_scalar)
    redraw: Annotated[
        Literal["step", "update"], Setting("Draw co-players at each outer step, or once an update.")
    ] = "step"

    def __check_init__(self) -> None:
        for name, weight in self.scripted.items():
            SCRIPTED_WEIGHT.check(f"pool.scripted.{name}", weight)
        for name in sorted(self.strategies.keys() - self.scripted.keys()):
            raise SettingError("pool.strategies", f"{name!r} needs a weight in scripted")
        weights = jax.tree.leaves([self.present, self.past, self.scripted])
        if not any(is_tracer(weight) or float(weight) > 0 for weight in weights):
            raise SettingError("pool.present", "present, past and scripted have no weight at all")
        if isinstance(self.learner, SelfPlay):
            raise SettingError("opponents.kind", _SELF_PLAY_IGNORES_IT)

    def draw(
        self,
        game: Game,
        population: Batched[Population, "agent"],
        index: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> Seating:
        """Choose one agent's seat and co-players for one outer step.

        Args:
            game: The game.
            population: All the agents, as they were when the update began.
            index: The agent's index in the population. It is traced.
            key: A random key for this agent and this step.

        Returns:
            The seat, and who takes each of the others. An index out of range, or an agent outside
            its group's `seats`, makes the table's numbers NaN, so that the seed fails.
        """
        seats = seats_of(game, population)
        rows, own_seat = draw_table(seats, self.graph, index, key)
        agents = rows[seats_from(own_seat, game.agents)[1:]]
        # Source 0 is the present, 1 the past, and the rest are the scripted strategies.
        source_key, snapshot_key = jax.random.split(jax.random.fold_in(key, CO_PLAYER_SOURCES))
        past_weight = as_scalar(0) if self.past is None else self.past
        weights = jnp.stack([self.present, past_weight, *self.scripted.values()])
        sources = jax.random.choice(source_key, len(weights), agents.shape, p=weights)
        snapshots = strategies = None
        if self.past is not None:
            kept = self.snapshots_kept(population)[agents]
            drawn = jax.random.randint(snapshot_key, kept.shape, 0, kept)
            snapshots = jnp.where(sources == 1, drawn, NONE)
        if self.scripted:
            strategies = jnp.where(sources >= 2, sources - 2, NONE)
        return Seating(known_valid(own_seat), agents, snapshots, strategies)

    def snapshots_kept(self, population: Batched[Population, "agent"]) -> Int[Array, " agent"]:
        """Count the past copies of each agent that a `Seating` can choose from.

        Args:
            population: The agents, with this pool's learner state.

        Returns:
            A count for each agent, which is 0 if `past` is not set.
        """
        if self.past is None:
            return jnp.zeros(len(population), dtype=int)
        return population.agents.learner_state.past.kept

    def parts(self) -> Parts:
        return self.learner.parts().inside(self, graph=self.graph)

    def _init_agent_state(
        self, game: Game, agent: Agent, index: AgentIndex, key: PRNGKeyArray
    ) -> Any:
        inner = self.learner._init_agent_state(game, agent, index, key)
        return inner if self.past is None else PoolState(Past.begin(agent, self.snapshots), inner)

    def _update_jointly(
        self, game: Game, population: Population, key: PRNGKeyArray
    ) -> PopulationUpdate | None:
        if self._adds_nothing(game, len(population)):  # so the rule may share one batch
            return self.learner._update_jointly(game, population, key)
        return None

    def _update_agent(
        self, game: Game, population: Population, agent: Agent, index: AgentIndex, key: PRNGKeyArray
    ) -> UpdateResult:
        if self._adds_nothing(game, len(population)):
            return self.learner._update_agent(game, population, agent, index, key)
        draw_key, key = jax.random.split(key)
        co_players = eqx.Partial(self._draw_table, game, population, index, draw_key)
        if self.redraw == "update":
            co_players = same_table(co_players(0))
        rule = self.learner._select_rules(index[None])
        if self.past is None:
            return run_update(rule, agent, co_players, key)
        state = agent.learner_state
        agent, metrics = run_update(
            rule, replace(agent, learner_state=state.inner), co_players, key
        )
        past = state.past.after_update(replace(agent, updates=agent.updates + 1, is_sharing=False))
        return replace(agent, learner_state=PoolState(past, agent.learner_state)), metrics

    def _draw_table(
        self, game: Game, population: Population, index: AgentIndex, key: PRNGKeyArray, step: Index
    ) -> Table:
        """Draw the seating of one outer step, and fetch the co-players that it names."""
        seating = self.draw(game, population, index, jax.random.fold_in(key, step))
        check_seating(seating, game, has_past=self.past is not None, scripted=list(self.scripted))
        played_game = game if self.trembles is None else Trembling(game, self.trembles)
        roster, rows = trained_roster(game, population), seating.agents
        if seating.strategies is not None:
            rows = jnp.where(seating.strategies == NONE, rows, SCRIPTED)
        rows = in_seat_order(jnp.append(index, rows), seating.seat)
        table = seat_unchecked(played_game, roster, rows, seating.seat)
        others = table.others
        if self.past is not None:
            others = with_past_selves(others, seating, population.agents.learner_state.past)
        if self.scripted:
            strategies = [scripted_strategy(game, name, self.strategies) for name in self.scripted]
            others = with_scripted(others, seating, strategies)
        table = Table(table.game, others, table.seat)
        is_listed = has_listed_seats(population.groups, len(population))
        if type(self) is Pool and self.graph._draws_evenly and not is_listed.any():
            return table  # the library's own draw is always valid
        seats, kept = roster.seats | ~is_listed[:, None], self.snapshots_kept(population)
        return nan_unless_valid(table, index, seating, seats, kept, len(self.scripted))

    def _ignored_in_pool(self, game: Game, agents: int) -> dict[str, str]:
        """Name each of the pool's own settings that has no effect, with the reason."""
        ignored = {}
        if type(self) is not Pool:  # a subclass may have a use for any
            return ignored
        if self.past is None:  # at 0 they are kept, since a hook may raise it
            ignored["pool.snapshots"] = "pool.past is not set"
        if self.past is None and not self.scripted:
            ignored["pool.present"] = "neither pool.past nor pool.scripted is set"
            if agents == game.agents:
                ignored["pool.redraw"] = "no co-player is drawn: set seats or pool.past"
        return ignored

    def _adds_nothing(self, game: Game, agents: int) -> bool:
        """Return True if the rule would meet the same co-players without this pool."""
        has_settings = self.past is not None or self.scripted or self.trembles is not None
        if has_settings or type(self) is not Pool:
            return False
        return agents == game.agents or (type(self.graph) is Everyone and self.redraw == "step")

    def _check_size(self, game: Game, agents: int) -> None:
        self.graph.check(agents, game.agents)
        if self.trembles is not None:
            require_discrete(game, "pool.trembles", "trembling")
        for name in self.scripted:
            try:
                scripted_strategy(game, name, self.strategies)
            except SettingError as error:
                raise SettingError(f"pool.scripted.{name}", error.problem) from None

    def _check_groups(self, game: Game, groups: tuple[Group, ...], agents: int) -> None:
        self.learner._check_groups(game, groups, agents)
        check_tables(trained_seats(groups, agents, game.agents), self.graph)

    def _check_trainable(self, game: Game, population: Population, key: PRNGKeyArray) -> None:
        super()._check_trainable(game, population, key)
        if self.parts().only_self_play:
            raise SettingError("opponents.kind", _SELF_PLAY_IGNORES_IT)
