"""The rule of agents that do not learn."""

from jaxtyping import Array, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched, Index
from pola_eqx.core.settings import Scalar
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner


class Frozen(Learner):
    """Leaves an agent as it is. Shapers do not know that, and still imagine it learning."""

    def improve(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        seat: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        return agent, {}

    def learn_from(
        self,
        game: Game,
        agent: Agent,
        others: Batched[Agent, "{game.agents}-1"],
        play: Play,
        role: Index,
        key: PRNGKeyArray,
    ) -> tuple[Agent, dict[str, Scalar]]:
        return agent, {}
