"""A rule, with its own rates, for each seat."""

import dataclasses
from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.axes import AxisError, Batched, stack, static_signature, take
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner, checked_improve
from pola_eqx.loops import filter_switch
from pola_eqx.settings import Scalar, SettingError, as_scalar

# Jitted, so that asking for a rule's metrics does not trace it a second time.
_improve = eqx.filter_jit(checked_improve)


class PerAgent(Learner):
    """Seat i learns by `learners[i]`. A metric that its rule lacks is NaN.

    Learners that differ only in their numbers are one kind, and each kind compiles once.
    """

    kinds: tuple[Learner, ...]  # each batched over its own seats
    kind_of_seat: Int[Array, " agent"]
    place_of_seat: Int[Array, " agent"]

    def __init__(self, learners: Sequence[Learner]) -> None:
        orders = {learner.order for learner in learners}
        if len(orders) != 1:
            raise SettingError("order", "expected learners that all have the same order")
        members: dict[object, list[Learner]] = {}
        places = []
        for learner in learners:
            kind = static_signature(learner)
            members.setdefault(kind, []).append(learner)
            places.append((list(members).index(kind), len(members[kind]) - 1))
        self.kinds = tuple(map(stack, members.values()))
        self.kind_of_seat, self.place_of_seat = jnp.array(places).T
        self.order = learners[0].order

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> tuple[PyTree, ...]:
        """Every kind's state, as all agents must have the same arrays. Each uses only its own."""
        if len(self.kind_of_seat) != game.agents:
            raise AxisError(f"{len(self.kind_of_seat)} learners cannot serve {game.agents} agents")
        return tuple(take(kind, 0).initial_state(game, agent, key) for kind in self.kinds)

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        states = agent.learner_state

        def by_kind(index: int) -> tuple[Agent, dict[str, Scalar]]:
            learner = take(self.kinds[index], self.place_of_seat[seat])
            own = dataclasses.replace(agent, learner_state=states[index])
            own, metrics = _improve(learner, game, own, others, seat, key)
            new_states = (*states[:index], own.learner_state, *states[index + 1 :])
            return dataclasses.replace(own, learner_state=new_states), metrics

        kinds = range(len(self.kinds))
        names = [name for index in kinds for name in eqx.filter_eval_shape(by_kind, index)[1]]

        def branch(index: int) -> Callable[[], tuple[Agent, dict[str, Scalar]]]:
            def with_all_metrics() -> tuple[Agent, dict[str, Scalar]]:
                agent, metrics = by_kind(index)
                return agent, dict.fromkeys(names, as_scalar(jnp.nan)) | metrics

            return with_all_metrics

        return filter_switch(self.kind_of_seat[seat], [branch(index) for index in kinds])
