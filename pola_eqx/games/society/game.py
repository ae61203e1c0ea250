"""The rules of a society: who meets whom, what they see, and how they are judged."""

import dataclasses
from typing import Annotated, Any, Literal, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Real

from pola_eqx.core.axes import tree_where
from pola_eqx.core.checking import is_tracer
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.overrides import not_a_rule, refuse_shadowing
from pola_eqx.core.settings import Scalar, Setting, as_count, as_optional_count, as_scalar
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.composite import Composite
from pola_eqx.distributions.parts import INNER, as_parts, inner_part, with_parts
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Flag, Game, Transition, guard_listing
from pola_eqx.games.chain import Chain
from pola_eqx.games.last_round import COOPERATION, DEFECT
from pola_eqx.games.scoring import Scoring
from pola_eqx.games.shapes import check_shapes, checked_masks, checked_observations, has_masks
from pola_eqx.games.society.meetings import Meetings, first_observation_if_fixed
from pola_eqx.games.society.norms import Labels, Norm, as_norm, assess, opinions, with_errors
from pola_eqx.games.society.pairing import Pairs, check_links, chosen_pairs, draw_pairs
from pola_eqx.games.society.strategies import Member
from pola_eqx.games.wrappers.base import GameWrapper
from pola_eqx.games.wrappers.side_actions import Messages
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace, flags_space, joined

Partners = Literal["random", "leave", "choose"]
Assessment = Literal["public", "private"]
CANDIDATES = 2
OWN_METRICS = {"good", "partner_good", "gave_to_good", "stays", "chosen", "paired"}


class SocietyState(eqx.Module):
    """Every agent holds the two-seat game that it has with its partner, so a pair has two copies.

    Attributes:
        pairs: Each agent's `partner`, and whether it `is_second` in their game.
        games: The state of that game, for each agent.
        labels: Whom each observer holds to be good. Public labels have one observer.
        candidates: Whom each agent may choose for the next round.
    """

    pairs: Pairs
    games: PyTree[Array]
    labels: Labels
    candidates: Int[Array, "agent candidate"]


class Society(Game):
    """A game for all the agents, who are paired in every round to play a two-seat game.

    Each agent is labelled good or bad, by a norm that judges whether it cooperated. It sees the
    two-seat game, and then flags that are 1 for good: its own, its partner's, and its candidates'.
    A new pair starts that game afresh. An agent without a partner earns nothing, and is not judged.

    Args:
        game: The two-seat game. A norm reads its metric `cooperation`.
        agents: The number of agents.
        partners: With "random", all are paired anew in every round. With "leave", a pair stays
            until one of the two ends it. With "choose", each picks its next partner, who cannot
            refuse: an agent's action then serves in all the games that it has in a round.
        norm: A name, or `norm[donor][recipient][action]`: the chance that the donor is then good.
        assessment: Whether all share one label for an agent, or each keeps its own.
        execution_error: The chance that an intended donation is refused.
        assessment_error: The chance that a verdict is turned round.
        first_good: The chance that an agent starts an episode as good.
        sees_own_label: Whether agents see their own label. Exact values need them not to.
        candidates: How many agents each is offered to choose from: by default 2.
        graph: Which seats may meet: by default, everyone.
        identities: The population index of the agent in each seat, as `at_table` sets it.
        rounds: Replaces the two-seat game's number of rounds, if given.
    """

    game: Game
    partners: Annotated[
        Partners, Setting("Paired anew in every round, until one leaves, or by choice.")
    ]
    norm: Annotated[
        Norm,
        Setting(
            "stern_judging, simple_standing, image_scoring, shunning, L1 to L8, none or a table."
        ),
    ]
    assessment: Annotated[
        Assessment, Setting("One label for each agent, or one from each observer.")
    ]
    execution_error: Annotated[Scalar, Setting("Chance that a donation fails (e).", 0, 1)]
    assessment_error: Annotated[Scalar, Setting("Chance that a verdict is turned round (u).", 0, 1)]
    first_good: Annotated[Scalar, Setting("Chance that an agent starts as good.", 0, 1)]
    sees_own_label: Annotated[bool, Setting("Show each agent its own label too.")]
    candidates: Annotated[
        int | None, Setting("Agents that each may choose from. If unset, 2.", minimum=2)
    ]
    graph: Graph
    identities: Int[Array, " seat"]
    _norm_reads_donor: bool = eqx.field(init=False, static=True)
    _tells_cooperation: bool = eqx.field(init=False, static=True)
    # Where every meeting starts alike, the two-seat game's observation says nothing.
    _hides_game: bool = eqx.field(init=False, static=True)

    def __init__(
        self,
        game: Game,
        agents: SupportsIndex,
        *,
        partners: Partners = "random",
        norm: Any = "none",
        assessment: Assessment = "public",
        execution_error: Real[ArrayLike, ""] = 0.0,
        assessment_error: Real[ArrayLike, ""] = 0.0,
        first_good: Real[ArrayLike, ""] = 1.0,
        sees_own_label: bool = True,
        candidates: SupportsIndex | None = None,
        graph: Graph | None = None,
        identities: Int[Array, " seat"] | None = None,
        rounds: SupportsIndex | None = None,
    ) -> None:
        if game.agents != 2:
            raise SettingError(
                "game", f"a society pairs its agents, but it has {game.agents} seats"
            )
        if rounds is not None and as_count(rounds) != game.rounds:
            game = dataclasses.replace(game, rounds=rounds)
        refuse_shadowing(self, game)
        _, first_round = check_shapes(game)
        if taken := first_round.metrics.keys() & OWN_METRICS:
            raise SettingError("game", f"a society has its own metric {min(taken)!r}: rename yours")
        self.game, self.agents, self.rounds = game, as_count(agents), game.rounds
        self.partners, self.norm, self.assessment = partners, as_norm(norm), assessment
        self.execution_error = as_scalar(execution_error)
        self.assessment_error = as_scalar(assessment_error)
        self.first_good, self.sees_own_label = as_scalar(first_good), bool(sees_own_label)
        self.candidates, self.graph = as_optional_count(candidates), graph or Everyone()
        self.identities = jnp.arange(self.agents) if identities is None else identities
        self._norm_reads_donor = _is_set(self.norm[0] - self.norm[1])
        self._tells_cooperation = COOPERATION in first_round.metrics
        self._hides_game = partners != "leave" and first_observation_if_fixed(game) is not None

    def __check_init__(self) -> None:
        name = type(self.game).__name__
        if not self._tells_cooperation and _is_set(self.norm[..., 0] - self.norm[..., 1]):
            raise SettingError("norm", f"it judges the metric cooperation, which {name} lacks")
        if not self._can_fail and _is_set(self.execution_error):
            raise SettingError("execution_error", f"{name} has no choice to give or to refuse")
        if self.partners != "leave" and _has_messages(self.game):
            raise SettingError("partners", "must be 'leave', or no one would hear the messages")
        if self.identities.shape != (self.agents,):
            raise SettingError("identities", f"expected one for each of {self.agents} seats")
        if self.partners == "choose":
            if has_masks(self.game):
                raise SettingError("partners", "one action serves several games, so no masks can")
            if self._offered >= self.agents:
                raise SettingError("candidates", f"each agent has only {self.agents - 1} others")
            self.graph.check(self.agents, self._offered + 1)
        elif self.candidates is not None:
            raise SettingError("candidates", "would be ignored: partners is not 'choose'")
        else:
            self.graph.check(self.agents, 2)
            check_links(self.graph, self.agents)
        with_parts(self.game.action_distribution, self._partner_parts)

    @property
    def observation_space(self) -> ObservationSpace:
        space = flags_space(self.sees_own_label + 1 + self._offered)
        if not self._hides_game:
            space = joined(self.game.observation_space, "labels", space)
        return guard_listing(self, space)

    @property
    def action_distribution(self) -> Distribution:
        return with_parts(self.game.action_distribution, self._partner_parts)

    @property
    def symmetric(self) -> Flag:
        return type(self.graph) is Everyone  # pairs take the inner game's seats at random

    @property
    def population_size(self) -> int | None:
        return self.game.population_size

    @property
    @not_a_rule
    def hides_game(self) -> bool:
        """True if agents see only labels, as every meeting is one round that starts alike."""
        return self._hides_game

    def at_table(self, identities: Int[Array, " seat"]) -> Game:
        return eqx.tree_at(lambda society: society.identities, self, identities)

    def reset(self, key: PRNGKeyArray) -> SocietyState:
        label_key, pair_key, game_key, offer_key = jax.random.split(key, 4)
        observers = self.agents if self.assessment == "private" else 1
        is_good = jax.random.uniform(label_key, (1, self.agents)) < self.first_good
        if self.partners == "choose":
            pairs = chosen_pairs(self._offer(pair_key), jnp.zeros(self.agents, dtype=int))
        else:
            pairs = draw_pairs(self.graph, jnp.ones(self.agents, dtype=bool), pair_key)
        labels = jnp.broadcast_to(is_good, (observers, self.agents))
        games = self._meetings(pairs).reset(game_key)
        return SocietyState(pairs, games, labels, self._offer(offer_key))

    def observe(self, state: SocietyState) -> Float[Array, "agent feature"]:
        own = [jnp.arange(self.agents)] if self.sees_own_label else []
        about = jnp.column_stack([*own, state.pairs.partner, state.candidates])
        labels = opinions(state.labels, about).astype(float)
        if self._hides_game:
            return labels
        seen = self._meetings(state.pairs).read(checked_observations, state.games)
        return jnp.concatenate([seen, labels], axis=1)

    def action_masks(self, state: SocietyState) -> PyTree[Array]:
        masks = self._meetings(state.pairs).read(checked_masks, state.games)
        return as_parts(self.game.action_distribution, masks) if self._partner_parts else masks

    def step(self, state: SocietyState, actions: PyTree[Array], key: PRNGKeyArray) -> Transition:
        error_key, play_key, label_key, pair_key, game_key, offer_key = jax.random.split(key, 6)
        pairs, is_paired = state.pairs, state.pairs.partner != jnp.arange(self.agents)
        meetings = self._meetings(pairs)
        result = meetings.step(state.games, self._carried_out(actions, error_key), play_key)
        rewards, metrics = meetings.own_side((result.rewards, result.metrics))
        if self.partners == "choose":
            rewards = rewards.at[pairs.partner].add(result.rewards[:, 1])

        given = metrics.get(COOPERATION, jnp.ones(self.agents))
        gave = given > 0.5
        norm = with_errors(self.norm, self.assessment_error)
        verdicts = assess(norm, state.labels, pairs.partner, gave, label_key)
        labels = jnp.where(is_paired[None], verdicts, state.labels)

        new_pairs, stays = self._next_pairs(state, actions, gave, pair_key)
        games = self._meetings(new_pairs).reset(game_key)
        if self.partners == "leave":
            goes_on = stays if result.done is None else stays & ~result.done
            games = jax.vmap(tree_where)(goes_on, result.state, games)
        after = SocietyState(new_pairs, games, labels, self._offer(offer_key))
        metrics |= self._metrics(state, given, stays)
        rewards, metrics = jax.tree.map(lambda x: jnp.where(is_paired, x, 0), (rewards, metrics))
        good = state.labels.mean(0, dtype=float)
        return Transition(after, rewards, metrics=metrics | {"good": good})

    def chain(self) -> Chain:
        problem = "a society is no Markov chain of few states, which this exact method needs"
        raise SettingError("estimator.kind", problem)

    def scripted(self) -> dict[str, Network]:
        """The inner game's strategies, who never leave, and `discriminator` and `out_for_tat`."""
        inner, stays = self.game.scripted(), (False,) * len(self._ways_to_leave)
        hidden = first_observation_if_fixed(self.game) if self._hides_game else None

        def member(own: Network, other: Network | None = None, leaves: tuple = stays) -> Network:
            size, reader = self.game.observation_space.size, self.game._last_round_reader
            return Member(own, other, leaves, self._offered, size, hidden, reader)

        strategies = {name: member(strategy) for name, strategy in inner.items()}
        if self._tells_cooperation and {"always_cooperate", "always_defect"} <= inner.keys():
            strategies["discriminator"] = member(inner["always_cooperate"], inner["always_defect"])
            if self.partners == "leave":
                strategies["out_for_tat"] = member(inner["always_cooperate"], leaves=(True, False))
        return strategies

    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        """`discrimination`, what a `defector` earns in its place, and its `lead_over_defector`."""
        scores, means = {}, scoring.metrics
        if self._tells_cooperation:
            to_good, met_good = means["gave_to_good"], means["partner_good"]
            to_bad, met_bad = means[COOPERATION] - to_good, means.get("paired", 1) - met_good
            # For an agent that met only the good, or only the bad, it is unknown.
            gap = to_good / met_good - to_bad / met_bad
            scores["discrimination"] = jnp.where(met_good * met_bad > 1e-6, gap, jnp.nan)
        if "always_defect" in self.scripted():
            scores["defector"] = scoring.guest("always_defect")
            scores["lead_over_defector"] = scoring.self_play - scores["defector"]
        return scores

    @property
    def _scored_against(self) -> list[str]:
        return []  # each agent would need a whole society of its own

    def _carried_out(self, actions: PyTree[Array], key: PRNGKeyArray) -> PyTree[Array]:
        """The actions in the two-seat game, after execution errors."""
        if self._partner_parts:
            actions = inner_part(self.game.action_distribution, actions)
        if not self._can_fail:
            return actions
        fails = jax.random.uniform(key, (self.agents,)) < self.execution_error
        if isinstance(actions, dict):
            return actions | {INNER: jnp.where(fails, DEFECT, actions[INNER])}
        return jnp.where(fails, DEFECT, actions)

    def _meetings(self, pairs: Pairs) -> Meetings:
        return Meetings(self.game, self.identities, pairs)

    def _metrics(
        self, state: SocietyState, given: Float[Array, " agent"], stays: Bool[Array, " agent"]
    ) -> dict[str, Array]:
        partner, metrics = state.pairs.partner, {}
        if self._tells_cooperation:
            partner_good = opinions(state.labels, partner[:, None])[:, 0]
            metrics |= {"partner_good": partner_good, "gave_to_good": given * partner_good}
        if self.partners == "choose":
            return metrics | {"chosen": jnp.zeros(self.agents).at[partner].add(1)}
        if self.partners == "leave":
            metrics["stays"] = stays
        if self.agents % 2 or type(self.graph) is not Everyone:
            metrics["paired"] = partner != jnp.arange(self.agents)
        return metrics

    def _next_pairs(
        self, state: SocietyState, actions: Any, gave: Bool[Array, " agent"], key: PRNGKeyArray
    ) -> tuple[Pairs, Bool[Array, " agent"]]:
        """The pairs of the next round, and who stays with its partner."""
        partner, stays = state.pairs.partner, jnp.zeros(self.agents, dtype=bool)
        if self.partners == "choose":
            return chosen_pairs(state.candidates, actions["partner"]), stays
        if self.partners == "leave":
            after_defection, after_cooperation = self._ways_to_leave[0], self._ways_to_leave[-1]
            leaves = jnp.where(gave[partner], actions[after_cooperation], actions[after_defection])
            stays = (leaves + leaves[partner] == 0) & (partner != jnp.arange(self.agents))
        drawn = draw_pairs(self.graph, ~stays, key)
        return jax.vmap(tree_where)(stays, state.pairs, drawn), stays

    def _offer(self, key: PRNGKeyArray) -> Int[Array, "agent candidate"]:
        if not self._offered:
            return jnp.zeros((self.agents, 0), dtype=int)
        draw = jax.vmap(lambda agent, key: self.graph.draw(agent, self._offered, self.agents, key))
        return draw(jnp.arange(self.agents), jax.random.split(key, self.agents)).astype(int)

    @property
    def _offered(self) -> int:
        return (self.candidates or CANDIDATES) if self.partners == "choose" else 0

    @property
    def _ways_to_leave(self) -> tuple[str, ...]:
        """Deciding for both of the partner's actions is like deciding after having seen it."""
        if self.partners != "leave":
            return ()
        return ("leave_defector", "leave_cooperator") if self._tells_cooperation else ("leave",)

    @property
    def _partner_parts(self) -> dict[str, Distribution]:
        if self._offered:
            return {"partner": Categorical(self._offered)}
        return {name: Categorical(2) for name in self._ways_to_leave}

    @property
    def _can_fail(self) -> bool:
        """Whether the two-seat game is about giving or refusing, whatever parts were added."""
        move = self.game.action_distribution
        move = dict(move.parts).get(INNER) if type(move) is Composite else move
        return self._tells_cooperation and move == Categorical(2) and not has_masks(self.game)


def _has_messages(game: Game) -> bool:
    return isinstance(game, Messages) or (
        isinstance(game, GameWrapper) and _has_messages(game.game)
    )


def _is_set(values: Float[Array, "..."]) -> bool:
    return not is_tracer(values) and bool(np.any(values))
