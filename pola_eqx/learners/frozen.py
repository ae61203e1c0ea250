"""The rule of agents that do not learn."""

from jaxtyping import PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Index
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.table import Others, Seat
from pola_eqx.learners.update import Algorithm, UpdateResult


class Frozen(Learner):
    """Leaves an agent as it is. Shapers do not know that, and still imagine it learning."""

    def improve(
        self, game: Game, agent: Agent, others: Others, seat: Seat, key: PRNGKeyArray
    ) -> UpdateResult:
        return agent, {}

    def learn_from(
        self, game: Game, agent: Agent, others: Others, play: Play, role: Index, key: PRNGKeyArray
    ) -> UpdateResult:
        return agent, {}


def is_frozen(rule: Algorithm) -> bool:
    """Return True for `Frozen`, and for a subclass that keeps its update."""
    return isinstance(rule, Frozen) and type(rule).improve is Frozen.improve
