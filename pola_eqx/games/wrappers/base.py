"""What games that add something to another game share."""

import dataclasses
import functools
from typing import Any, SupportsIndex, no_type_check

import equinox as eqx
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.core.overrides import bypassed_by, refuse_shadowing, restates
from pola_eqx.core.settings import as_count
from pola_eqx.distributions.base import Distribution
from pola_eqx.errors import SettingError
from pola_eqx.games.base import DYNAMICS, RULES, SEAT_RULES, Flag, Game, Transition, refuse_probes
from pola_eqx.games.chain import Chain, StatePolicy, refuse_exact_values
from pola_eqx.games.last_round import LastRoundReader
from pola_eqx.games.scoring import Drawing, Scoring
from pola_eqx.games.shapes import check_sizes
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import Listing, ObservationSpace


class GameWrapper(Game):
    """An environment wrapper: a game that is another one, except where a subclass says otherwise.

    Every method of `Game` is passed on to the inner game, as are attributes that the wrapper
    lacks, such as a contribution game's `factor`. A subclass overrides what it changes. If it has
    fields, its constructor sets them after calling this one, and passes on `agents` and `rounds`
    so that `dataclasses.replace` works.

    Replacing `reset`, `observe` or `step` turns off the inner game's exact values, probes and
    `listing`. Replacing `observe` turns off its strategies and picture too. Replacing any of the
    three, or `action_masks`, makes `symmetric` false. To get one back, define it. For its scores,
    define `inner_scoring`.

    Args:
        game: The inner game.
        agents: The inner game's number of seats, if given.
        rounds: Replaces the inner game's number of rounds, if given.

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
        refuse_shadowing(self, game)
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
        return dataclasses.replace(self.game.observation_space, listing=self._listing)

    @property
    @restates(*DYNAMICS, otherwise=None)
    def _listing(self) -> Listing | None:
        return self.game.observation_space.listing

    @property
    @restates("action_distribution")
    def actions(self) -> int:
        return int(self.game.actions)

    @property
    @restates("actions")
    def action_distribution(self) -> Distribution:
        return self.game.action_distribution

    @property
    @restates(*SEAT_RULES)
    def symmetric(self) -> Flag:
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

    @restates("observe")
    def scripted(self) -> dict[str, Network]:
        return self.game.scripted()

    @restates(*DYNAMICS, otherwise=refuse_exact_values)
    def chain(self) -> Chain:
        return self.game.chain()

    def at_table(self, identities: Int[Array, " seat"]) -> Game:
        return eqx.tree_at(lambda wrapper: wrapper.game, self, self.game.at_table(identities))

    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        if self._unknown_to_inner_scoring:
            return {}
        return self.game.scores(self.inner_scoring(scoring))

    def figures(self) -> dict[str, Drawing]:
        if self._unknown_to_inner_scoring:
            return {}
        return {
            name: functools.partial(self._draw_inner, draw)
            for name, draw in self.game.figures().items()
        }

    @restates(*DYNAMICS, otherwise=refuse_probes)
    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        return self.game.observe_history(history)

    @restates("observe")
    def picture(
        self, observations: Float[Array, "agent feature"]
    ) -> Float[Array, "height width 3"] | None:
        return self.game.picture(observations)

    @property
    @restates("observe", "actions", "action_distribution")
    def _last_round_reader(self) -> LastRoundReader | None:
        return self.game._last_round_reader

    @property
    def _scored_against(self) -> list[str]:
        unscored = self.game.scripted().keys() - self.game._scored_against
        return [name for name in self.scripted() if name not in unscored]

    def inner_scoring(self, scoring: Scoring) -> Scoring:
        """Translate a population for the inner game's `scores` and `figures`.

        A wrapper that changes the rules, the observations or the actions has those scores and
        figures only if it overrides this.

        Args:
            scoring: The population, with policies that play this game.

        Returns:
            The same, with policies that play the inner game. By default, `scoring` itself.
        """
        return scoring

    @property
    def _unknown_to_inner_scoring(self) -> list[str]:
        """The methods that were replaced after `inner_scoring` was written."""
        return bypassed_by("inner_scoring", self, *RULES)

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
