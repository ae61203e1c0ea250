"""What games that add something to another game share."""

import dataclasses
import functools
from typing import Any, NoReturn, SupportsIndex, no_type_check

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.core.overrides import claim, overridden, refuse_shadowing, voided_by
from pola_eqx.core.settings import as_count
from pola_eqx.distributions.base import Distribution
from pola_eqx.errors import SettingError
from pola_eqx.games.base import ACTION_RULES, Flag, Game, Transition, guard_listing
from pola_eqx.games.chain import Chain, StatePolicy
from pola_eqx.games.last_round import LastRoundReader
from pola_eqx.games.scoring import Drawing, Scoring
from pola_eqx.games.shapes import check_sizes
from pola_eqx.networks.base import Network, NetworkWrapper
from pola_eqx.networks.spaces import ObservationSpace


def _refuse_scoring(wrapper: Game, rule: str) -> NoReturn:
    raise SettingError("game", f"would skip {rule}: give it `inner_scoring`")


class GameWrapper(Game):
    """An environment wrapper: a game that is another one, except where a subclass says otherwise.

    The rules of `Game` are passed on to the inner game, as are public attributes that the wrapper
    lacks, such as a contribution game's `factor`. A subclass overrides what it changes. If it has
    fields, its constructor sets them after calling this one, and passes on `agents` and `rounds`
    so that `dataclasses.replace` works.

    A wrapper that replaces a rule loses the inner game's claims that rely on it, such as exact
    values, probes and `symmetric`. To get one back, define it. For the inner game's scores and
    figures, define `inner_scoring`.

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
        if name == "game" or name.startswith("_") or hasattr(type(self), name):
            return object.__getattribute__(self, name)
        return getattr(self.game, name)

    @property
    def observation_space(self) -> ObservationSpace:
        return guard_listing(self, self.game.observation_space)

    @property
    def actions(self) -> int:
        if overridden(self, GameWrapper, *ACTION_RULES) == ["action_distribution"]:
            return super().actions
        return int(self.game.actions)

    @property
    def action_distribution(self) -> Distribution:
        if overridden(self, GameWrapper, *ACTION_RULES) == ["actions"]:
            return super().action_distribution
        return self.game.action_distribution

    @property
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

    def scripted(self) -> dict[str, Network]:
        return self.game.scripted()

    def chain(self) -> Chain:
        return self.game.chain()

    def at_table(self, identities: Int[Array, " seat"]) -> Game:
        return eqx.tree_at(lambda wrapper: wrapper.game, self, self.game.at_table(identities))

    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        if voided_by(self, "inner_scoring"):
            return {}
        return self.game.scores(self.inner_scoring(scoring))

    def figures(self) -> dict[str, Drawing]:
        if voided_by(self, "inner_scoring"):
            return {}
        return {
            name: functools.partial(self._draw_inner, draw)
            for name, draw in self.game.figures().items()
        }

    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        return self.game.observe_history(history)

    def picture(
        self, observations: Float[Array, "agent feature"]
    ) -> Float[Array, "height width 3"] | None:
        return self.game.picture(observations[:, : self.game.observation_space.size])

    @property
    def _last_round_reader(self) -> LastRoundReader | None:
        return self.game._last_round_reader

    @property
    def _scored_against(self) -> list[str]:
        unscored = self.game.scripted().keys() - self.game._scored_against
        return [name for name in self.scripted() if name not in unscored]

    @claim(survives=("at_table",), otherwise=_refuse_scoring)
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

    def _draw_inner(self, draw: Drawing, figure: Any, scorings: dict[int, Scoring]) -> None:
        draw(figure, {seed: self.inner_scoring(scoring) for seed, scoring in scorings.items()})


class _Introduced(NetworkWrapper):
    """A wrapped game's policy, as one of the inner game.

    Attributes:
        shown: What it always sees in the place that the wrapper adds to the observation.
        unused: How many of its last outputs are for a part of the action that the wrapper adds.
    """

    shown: Float[Array, " shown"]
    unused: int = eqx.field(default=0, static=True)

    def _for_space(self, space: ObservationSpace | None) -> Network:
        return super()._for_space(None)  # the policy reads more than `space` holds

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        memory, outputs = self.policy(memory, jnp.concatenate([observation, self.shown]))
        return memory, outputs[: len(outputs) - self.unused]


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
