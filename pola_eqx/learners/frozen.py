"""The rule of agents that do not learn."""

from jaxtyping import Array, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.axes import Batched
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.settings import Scalar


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
