"""What games that add something to another game share."""

import dataclasses
import functools
from typing import Any, SupportsIndex, no_type_check

import equinox as eqx
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.core.overrides import bypassed_by, overridden
from pola_eqx.core.settings import as_count
from pola_eqx.distributions.base import Distribution
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game, Transition
from pola_eqx.games.chain import Chain, StatePolicy, require_chain_for
from pola_eqx.games.scoring import Drawing, Scoring
from pola_eqx.games.shapes import check_sizes
from pola_eqx.networks.base import Network, ObservationSpace


class GameWrapper(Game):
    """A game that is another one, except where a subclass says otherwise.

    Attributes that the wrapper lacks, such as a contribution game's `factor`, are the inner
    game's.

    Attributes:
        game: The inner game.
    """

    game: Game

    def __init__(
        self,
        game: Game,
        *,
        agents: SupportsIndex | None = None,
        rounds: SupportsIndex | None = None,
    ) -> None:
        check_sizes(game)
        if agents is not None and as_count(agents) != game.agents:
            raise SettingError(
                "agents", f"must be the inner game's {game.agents}, got {agents}: set it there"
            )
        if rounds is not None and as_count(rounds) != game.rounds:
            game = dataclasses.replace(game, rounds=rounds)
        self.game, self.agents, self.rounds = game, game.agents, game.rounds

    @no_type_check
    def __getattr__(self, name: str) -> Any:
        # Python also comes here when one of the wrapper's own properties fails.
        if name == "game" or name.startswith("__") or hasattr(type(self), name):
            return object.__getattribute__(self, name)
        return getattr(self.game, name)

    @property
    def observation_space(self) -> ObservationSpace:
        space = self.game.observation_space
        if bypassed_by("observation_space", self, "reset", "observe", "step"):
            return dataclasses.replace(space, listing=None)
        return space

    @property
    def actions(self) -> int:
        if overridden(self, GameWrapper, "action_distribution"):
            return self.action_distribution.outputs
        return self.game.actions

    @property
    def action_distribution(self) -> Distribution:
        if bypassed_by("action_distribution", self, "actions"):
            return super().action_distribution
        return self.game.action_distribution

    @property
    def symmetric(self) -> bool:
        return self.game.symmetric

    @property
    def population_size(self) -> int | None:
        return self.game.population_size

    def reset(self, key: PRNGKeyArray) -> PyTree:
        return self.game.reset(key)

    def observe(self, state: PyTree) -> Any:  # left to `check_shapes`, whose error is short
        return self.game.observe(state)

    def action_masks(self, state: PyTree) -> Any:
        return self.game.action_masks(state)

    def step(self, state: PyTree, actions: PyTree[Array], key: PRNGKeyArray) -> Transition:
        return self.game.step(state, actions, key)

    def scripted(self) -> dict[str, Network]:
        return self.game.scripted()

    def chain(self) -> Chain:
        require_chain_for(self, "reset", "observe", "step")
        return self.game.chain()

    def at_table(self, identities: Int[Array, " seat"]) -> Game:
        return eqx.tree_at(lambda wrapper: wrapper.game, self, self.game.at_table(identities))

    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        return self.game.scores(self.inner_scoring(scoring))

    def figures(self) -> dict[str, Drawing]:
        return {
            name: functools.partial(self._draw_inner, draw)
            for name, draw in self.game.figures().items()
        }

    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        if bypassed_by("observe_history", self, "observe"):
            raise SettingError(
                "probes",
                f"would skip {type(self).__name__}.observe: give the class an `observe_history`",
            )
        return self.game.observe_history(history)

    def picture(
        self, observations: Float[Array, "agent feature"]
    ) -> Float[Array, "height width 3"] | None:
        return self.game.picture(observations)

    def inner_scoring(self, scoring: Scoring) -> Scoring:
        """`scoring` for the inner game, whose policies see and act as that game has them do."""
        return scoring

    def _draw_inner(self, draw: Drawing, figure: Any, scorings: dict[int, Scoring]) -> None:
        draw(figure, {seed: self.inner_scoring(scoring) for seed, scoring in scorings.items()})


class ChainWrapper(Chain):
    """Another chain, under other observations."""

    inner: Chain

    def carried_out(self, log_policy: StatePolicy) -> StatePolicy:
        """The log-probabilities of the actions that reach the inner game."""
        return log_policy

    def term(self, seat: Int[Array, ""], log_policy: StatePolicy) -> PyTree[Array]:
        return self.inner.term(seat, self.carried_out(log_policy))

    def transitions(self, total: PyTree[Array]) -> Float[Array, "state state"]:
        return self.inner.transitions(total)

    def rewards(
        self, seat: Int[Array, ""], log_policy: StatePolicy, total: PyTree[Array]
    ) -> Float[Array, " state"]:
        return self.inner.rewards(seat, self.carried_out(log_policy), total)

    def metrics(self, log_policy: StatePolicy) -> dict[str, Float[Array, " state"]]:
        return self.inner.metrics(self.carried_out(log_policy))
