"""The rules of a league's entrants."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.analysis.entrants import Entrant
from pola_eqx.config.setup import Setup
from pola_eqx.core.axes import replace_unchecked, stack
from pola_eqx.errors import RunError
from pola_eqx.evaluation.rule_league import Contender, estimator_rank
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.frozen import Frozen
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.update import Algorithm
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.matchmaking.self_play import SelfPlay
from pola_eqx.runs.trained import TrainedRun
from pola_eqx.trials.trial import Trial


class Contenders:
    """Makes the contender of each entrant, and each run's fresh agents only once."""

    def __init__(self, game: Game, trials: int) -> None:
        self._game, self._trials = game, trials
        self._fresh: dict[int, Agent] = {}

    def rules_of(self, entrant: Entrant) -> list[list[Learner]]:
        """Return the rule of each agent of each team, as hooks left it."""
        if (run := entrant.run) is None:
            return [[Frozen()]]
        experiment = run.experiment
        has_rules = any(key.endswith("learner.kind") for key in run.checkpoint.settings)
        if not (experiment.setup.groups and (has_rules or experiment.agents_of_seed)):
            raise RunError(
                f"the rule of {run.folder} cannot be rebuilt from its folder. If it was built in "
                "Python, give rule_league the Results of its run"
            )
        learners = [run.as_left(experiment.setup.learner, "learner", x.seed) for x in entrant.teams]
        return [
            [_rule_of(entrant.label, learner, agent) for agent in team.rows - team.population.start]
            for learner, team in zip(learners, entrant.teams, strict=True)
        ]

    def of(self, entrant: Entrant) -> Contender:
        """Return fresh learners under the entrant's rules, or else its trained agents."""
        by_team = self.rules_of(entrant)
        rules, is_one_rule = [own[0] for own in by_team], all(eqx.tree_equal(*x) for x in by_team)
        if is_one_rule and type(rules[0]) is Frozen:
            return Contender(entrant.teams)
        if is_one_rule and (trial := trial_of(rules[0])) is not None:
            lasting_memory = getattr(rules[0], "lasting_memory", False)
            return Contender(entrant.teams, (), trial.stage_estimator, lasting_memory)
        if any(trial_of(rule) for own in by_team for rule in own):
            raise RunError(f"{entrant.label} would put shapers and other rules on one side")
        run = entrant.run
        assert run is not None
        founders = np.array([run.founders(team.seed) for team in entrant.teams])
        by_place = np.full(founders.shape, None)
        for number, (team, own) in enumerate(zip(entrant.teams, by_team, strict=True)):
            for place, rule in zip(team.rows - team.population.start, own, strict=True):
                by_place[number, place] = rule
                founders[number, place] = -1 if type(rule) is Frozen else founders[number, place]
        # Unless hooks or frozen agents set them apart, every seed would start the same learners.
        are_alike = (
            eqx.tree_equal(*by_team) and (founders >= 0).all() and (founders == founders[0]).all()
        )
        seeds = slice(1 if are_alike else None)
        if not is_one_rule:
            rules = [
                PerAgent([rules[0] if rule is None else rule for rule in by_place[seeds].flat])
            ]
        estimator = max((rule._estimator() for rule in by_team[0]), key=estimator_rank)
        return Contender(
            entrant.teams[seeds],
            rules[seeds],
            estimator,
            False,
            self._fresh_agents(run),
            founders[seeds],
        )

    def _fresh_agents(self, run: TrainedRun) -> Agent:
        if id(run) not in self._fresh:
            if (of_seed := run.experiment.agents_of_seed) is not None:
                agents = stack([_bare(of_seed(seed).agents) for seed in range(self._trials)])
            else:
                agents = _create(
                    replace_unchecked(run.experiment.setup, game=self._game), self._trials
                )
            self._fresh[id(run)] = agents
        return self._fresh[id(run)]


def trial_of(rule: Learner) -> Trial | None:
    """Return the trial that a shaper trains in, be it the library's or a user's own."""
    return trial if isinstance(trial := getattr(rule, "trial", None), Trial) else None


def _rule_of(label: str, learner: Algorithm, agent: Any) -> Learner:
    """Return the rule of one agent, without what chose its co-players."""
    if isinstance(learner, Pool | SelfPlay):
        return _rule_of(label, learner.learner, agent)
    if not isinstance(learner, Learner):
        raise RunError(f"{label} trains all its agents at once, and so has no rule for one agent")
    if isinstance(learner, PerAgent):
        return _rule_of(label, learner._rule(int(learner.kind_of_seat[agent]), int(agent)), agent)
    return learner


@eqx.filter_jit
def _create(setup: Setup, count: int) -> Agent:
    keys = jax.random.split(jax.random.key(1), count)
    return eqx.filter_vmap(lambda key: _bare(setup.create(key).agents))(keys)


def _bare(agents: Agent) -> Agent:
    return replace(agents, learner_state=None, labels=None)
