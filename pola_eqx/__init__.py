"""Opponent shaping for any number of agents, on one batched Equinox module.

Only the names that this file exports are public. Module paths may change in any release.
"""

import gc as _gc

# All that these imports make lives on, so collecting garbage among them only wastes time.
_gc_thresholds = _gc.get_threshold()
_gc.set_threshold(100_000)

# Ahead of the hook, under which Python would not find their bytecode and would compile them anew.
import equinox as _equinox  # noqa: F401
import optax as _optax  # noqa: F401
from jaxtyping import install_import_hook

from pola_eqx.core.checking import CHECKER

# Never uninstalled, so that submodules imported later are checked too.
install_import_hook("pola_eqx", CHECKER)

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.data import AgentData
from pola_eqx.agents.groups import Group
from pola_eqx.agents.population import Population
from pola_eqx.agents.roster import Roster
from pola_eqx.analysis.axelrod_player import axelrod_player
from pola_eqx.config.modules import Modules
from pola_eqx.core.axes import Batched
from pola_eqx.core.graphs import (
    Adjacency,
    Cliques,
    Everyone,
    Graph,
    Lattice,
    Neighbours,
    Ring,
)
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.diagnostics.diagnosis import assert_does_not_grow, diagnose
from pola_eqx.diagnostics.learner_check import check_learner
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.composite import Composite
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.errors import AxisError, ChangedError, GameError, LearnerError, RunError, SettingError
from pola_eqx.estimators import maths
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.episodes import Episodes
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.play import Lineup, Play
from pola_eqx.estimators.rollout import Carry
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.evaluation.exploit import BestResponse, best_response
from pola_eqx.evaluation.hierarchy import Hierarchy
from pola_eqx.evaluation.matches import Matches, matches_between
from pola_eqx.evaluation.nash import nash_gain
from pola_eqx.evaluation.playing import play_matches
from pola_eqx.evaluation.probes import probe
from pola_eqx.evaluation.scores import evaluate
from pola_eqx.games.base import Game, Transition
from pola_eqx.games.chain import Chain
from pola_eqx.games.check import check_game
from pola_eqx.games.chicken import Chicken
from pola_eqx.games.chicken_coop import ChickenCoop
from pola_eqx.games.coin import CoinGame
from pola_eqx.games.cournot import Cournot
from pola_eqx.games.fishery import Fishery
from pola_eqx.games.jaxmarl.game import JaxMARL
from pola_eqx.games.negotiation import Negotiation
from pola_eqx.games.repeated.contribution import ContributionGame
from pola_eqx.games.repeated.dilemmas import SocialDilemma
from pola_eqx.games.repeated.donation import Donation
from pola_eqx.games.repeated.matrix import MatrixGame
from pola_eqx.games.repeated.random_matrix import RandomMatrixGame
from pola_eqx.games.scoring import MatchResult, Scoring
from pola_eqx.games.society.game import Society
from pola_eqx.games.tandem import Tandem
from pola_eqx.games.trust import Trust
from pola_eqx.games.wrappers.base import GameWrapper
from pola_eqx.games.wrappers.identified import Identified
from pola_eqx.games.wrappers.side_actions import Gifts, Messages, Punishment
from pola_eqx.games.wrappers.trembling import Trembling
from pola_eqx.hooks.base import Hook, Snapshot
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.launch.calls import run, sweep
from pola_eqx.launch.process import configure_jax
from pola_eqx.launch.results import Results
from pola_eqx.launch.tools import evolve, explain, league, report, rule_league
from pola_eqx.learners.advantage_alignment import AdvantageAlignment
from pola_eqx.learners.base import Learner
from pola_eqx.learners.frozen import Frozen
from pola_eqx.learners.lola import LOLA
from pola_eqx.learners.look_ahead import LookAhead
from pola_eqx.learners.loqa import LOQA
from pola_eqx.learners.losses import Experience, LossAux
from pola_eqx.learners.naive import Naive
from pola_eqx.learners.optimizer import Optimizer
from pola_eqx.learners.parts import Parts
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.pola import POLA
from pola_eqx.learners.ppo import PPO, Estimates
from pola_eqx.learners.released_loqa import ReleasedLOQA
from pola_eqx.learners.sos import SOS
from pola_eqx.learners.table import CoPlayers, Table, seat
from pola_eqx.learners.update import Algorithm
from pola_eqx.matchmaking.modelling import Modelling
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.matchmaking.seating import Seating
from pola_eqx.matchmaking.self_play import SelfPlay
from pola_eqx.networks.base import Network
from pola_eqx.networks.cnn import CNN
from pola_eqx.networks.context import Context
from pola_eqx.networks.gru import GRU
from pola_eqx.networks.meta_policy import MetaPolicy
from pola_eqx.networks.mlp import MLP
from pola_eqx.networks.preconditioned import Preconditioned
from pola_eqx.networks.spaces import ObservationSpace
from pola_eqx.networks.tabular import Tabular
from pola_eqx.runs.loading import load_population
from pola_eqx.runs.tidy import load_metrics
from pola_eqx.strategies.base import Automaton, MemoryOne, Strategy
from pola_eqx.training.loop import TrainState, train
from pola_eqx.trials.coala import COALA
from pola_eqx.trials.good_shepherd import GoodShepherd
from pola_eqx.trials.mfos import MFOS
from pola_eqx.trials.shaper import Shaper
from pola_eqx.trials.stages import Stages
from pola_eqx.trials.trial import Trial
from pola_eqx.tuning.call import TunedResults, tune

_gc.set_threshold(*_gc_thresholds)

__all__ = [
    "CNN",
    "COALA",
    "GRU",
    "LOLA",
    "LOQA",
    "MFOS",
    "MLP",
    "POLA",
    "PPO",
    "SOS",
    "Adjacency",
    "AdvantageAlignment",
    "Agent",
    "AgentData",
    "Algorithm",
    "Automaton",
    "AxisError",
    "Batched",
    "BestResponse",
    "Carry",
    "Categorical",
    "Chain",
    "ChangedError",
    "Chicken",
    "ChickenCoop",
    "Cliques",
    "CoPlayers",
    "CoinGame",
    "Composite",
    "Context",
    "ContributionGame",
    "Cournot",
    "Distribution",
    "Donation",
    "Episodes",
    "Estimates",
    "Estimator",
    "Everyone",
    "Exact",
    "Experience",
    "Fishery",
    "Frozen",
    "Game",
    "GameError",
    "GameWrapper",
    "Gaussian",
    "Gifts",
    "GoodShepherd",
    "Graph",
    "Group",
    "Hierarchy",
    "Hook",
    "Identified",
    "JaxMARL",
    "Lattice",
    "Learner",
    "LearnerError",
    "Lineup",
    "LookAhead",
    "LossAux",
    "MatchResult",
    "Matches",
    "MatrixGame",
    "MemoryOne",
    "Messages",
    "MetaPolicy",
    "Modelling",
    "Modules",
    "Naive",
    "Negotiation",
    "Neighbours",
    "Network",
    "ObservationSpace",
    "Optimizer",
    "Parts",
    "PerAgent",
    "Play",
    "Pool",
    "Population",
    "Preconditioned",
    "Punishment",
    "RandomMatrixGame",
    "ReleasedLOQA",
    "Results",
    "Ring",
    "Roster",
    "RunError",
    "Sampled",
    "Scalar",
    "Scoring",
    "Seating",
    "SelfPlay",
    "Setting",
    "SettingError",
    "Shaper",
    "Snapshot",
    "SocialDilemma",
    "Society",
    "Stages",
    "Strategy",
    "Table",
    "Tabular",
    "Tandem",
    "Tracker",
    "TrainState",
    "Transition",
    "Trembling",
    "Trial",
    "Trust",
    "TunedResults",
    "as_scalar",
    "assert_does_not_grow",
    "axelrod_player",
    "best_response",
    "check_game",
    "check_learner",
    "configure_jax",
    "diagnose",
    "evaluate",
    "evolve",
    "explain",
    "league",
    "load_metrics",
    "load_population",
    "matches_between",
    "maths",
    "nash_gain",
    "play_matches",
    "probe",
    "report",
    "rule_league",
    "run",
    "seat",
    "sweep",
    "train",
    "tune",
]
