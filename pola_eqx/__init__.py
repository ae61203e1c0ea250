"""Opponent shaping for any number of agents, on one batched Equinox module.

Only the names that this file exports are public. Module paths may change in any release.
"""

import gc as _gc
import sys as _sys

# All that these imports make lives on, so collecting garbage among them only wastes time.
_gc_thresholds = _gc.get_threshold()
_gc.set_threshold(100_000)

# Ahead of the hook, under which Python would not find their bytecode and would compile them anew.
import equinox as _equinox  # noqa: F401
import jaxtyping as _jaxtyping
import optax as _optax  # noqa: F401

from pola_eqx.core.checking import CHECKER as _CHECKER

# Never uninstalled, so that submodules imported later are checked too.
_jaxtyping.install_import_hook("pola_eqx", _CHECKER)

from pola_eqx.agents.agent import Agent as Agent
from pola_eqx.agents.data import AgentData as AgentData
from pola_eqx.agents.groups import Group as Group
from pola_eqx.agents.population import Population as Population
from pola_eqx.agents.roster import Roster as Roster
from pola_eqx.analysis.axelrod_player import axelrod_player as axelrod_player
from pola_eqx.config.setup import Modules as Modules
from pola_eqx.core.axes import Batched as Batched
from pola_eqx.core.graphs import (
    Adjacency as Adjacency,
    Cliques as Cliques,
    Everyone as Everyone,
    Graph as Graph,
    Lattice as Lattice,
    Neighbours as Neighbours,
    Ring as Ring,
)
from pola_eqx.core.loops import filter_scan as filter_scan
from pola_eqx.core.settings import Scalar as Scalar, Setting as Setting, as_scalar as as_scalar
from pola_eqx.diagnostics.diagnosis import (
    assert_does_not_grow as assert_does_not_grow,
    diagnose as diagnose,
)
from pola_eqx.diagnostics.learner_check import check_learner as check_learner
from pola_eqx.distributions.base import Distribution as Distribution
from pola_eqx.distributions.categorical import Categorical as Categorical
from pola_eqx.distributions.composite import Composite as Composite
from pola_eqx.distributions.gaussian import Gaussian as Gaussian
from pola_eqx.errors import (
    AxisError as AxisError,
    ChangedError as ChangedError,
    GameError as GameError,
    LearnerError as LearnerError,
    RunError as RunError,
    SettingError as SettingError,
)
from pola_eqx.estimators import maths as maths
from pola_eqx.estimators.base import Estimator as Estimator
from pola_eqx.estimators.episodes import Episodes as Episodes
from pola_eqx.estimators.exact import Exact as Exact
from pola_eqx.estimators.play import Lineup as Lineup, Play as Play
from pola_eqx.estimators.rollout import Carry as Carry
from pola_eqx.estimators.sampled import Sampled as Sampled
from pola_eqx.evaluation.exploit import BestResponse as BestResponse, best_response as best_response
from pola_eqx.evaluation.hierarchy import Hierarchy as Hierarchy
from pola_eqx.evaluation.matches import Matches as Matches, matches_between as matches_between
from pola_eqx.evaluation.nash import nash_gain as nash_gain
from pola_eqx.evaluation.playing import play_matches as play_matches
from pola_eqx.evaluation.probes import probe as probe
from pola_eqx.evaluation.scores import evaluate as evaluate
from pola_eqx.games.base import Game as Game, Transition as Transition
from pola_eqx.games.chain import Chain as Chain
from pola_eqx.games.check import check_game as check_game
from pola_eqx.games.chicken import Chicken as Chicken
from pola_eqx.games.chicken_coop import ChickenCoop as ChickenCoop
from pola_eqx.games.coin import CoinGame as CoinGame
from pola_eqx.games.cournot import Cournot as Cournot
from pola_eqx.games.fishery import Fishery as Fishery
from pola_eqx.games.jaxmarl.game import JaxMARL as JaxMARL
from pola_eqx.games.negotiation import Negotiation as Negotiation
from pola_eqx.games.repeated.contribution import ContributionGame as ContributionGame
from pola_eqx.games.repeated.dilemmas import SocialDilemma as SocialDilemma
from pola_eqx.games.repeated.donation import Donation as Donation
from pola_eqx.games.repeated.matrix import MatrixGame as MatrixGame
from pola_eqx.games.repeated.random_matrix import RandomMatrixGame as RandomMatrixGame
from pola_eqx.games.scoring import MatchResult as MatchResult, Scoring as Scoring
from pola_eqx.games.society.game import Society as Society
from pola_eqx.games.tandem import Tandem as Tandem
from pola_eqx.games.trust import Trust as Trust
from pola_eqx.games.wrappers.base import GameWrapper as GameWrapper
from pola_eqx.games.wrappers.identified import Identified as Identified
from pola_eqx.games.wrappers.side_actions import (
    Gifts as Gifts,
    Messages as Messages,
    Punishment as Punishment,
)
from pola_eqx.games.wrappers.trembling import Trembling as Trembling
from pola_eqx.hooks.base import Hook as Hook, Snapshot as Snapshot
from pola_eqx.hooks.tracker import Tracker as Tracker
from pola_eqx.launch.calls import run as run, sweep as sweep
from pola_eqx.launch.process import configure_jax as configure_jax
from pola_eqx.launch.results import Results as Results
from pola_eqx.launch.tools import (
    evolve as evolve,
    explain as explain,
    exploit as exploit,
    league as league,
    plot_curves as plot_curves,
    probe_run as probe_run,
    report as report,
    rule_league as rule_league,
    watch as watch,
)
from pola_eqx.learners.advantage_alignment import AdvantageAlignment as AdvantageAlignment
from pola_eqx.learners.base import Learner as Learner
from pola_eqx.learners.frozen import Frozen as Frozen
from pola_eqx.learners.gradient import (
    StepResult as StepResult,
    gradient_step as gradient_step,
    kl_metrics as kl_metrics,
    maybe_reset_optimizer as maybe_reset_optimizer,
)
from pola_eqx.learners.lola import LOLA as LOLA
from pola_eqx.learners.look_ahead import LookAhead as LookAhead
from pola_eqx.learners.loqa import LOQA as LOQA
from pola_eqx.learners.losses import (
    CoPlayerGradients as CoPlayerGradients,
    Experience as Experience,
    LossAux as LossAux,
    co_player_gradients as co_player_gradients,
    rollout_and_loss as rollout_and_loss,
)
from pola_eqx.learners.naive import Naive as Naive
from pola_eqx.learners.optimizer import Optimizer as Optimizer, sgd_step as sgd_step
from pola_eqx.learners.parts import Parts as Parts
from pola_eqx.learners.per_agent import PerAgent as PerAgent
from pola_eqx.learners.pola import POLA as POLA
from pola_eqx.learners.ppo import PPO as PPO, Estimates as Estimates
from pola_eqx.learners.released_loqa import ReleasedLOQA as ReleasedLOQA
from pola_eqx.learners.response_shaping import ResponseShaping as ResponseShaping
from pola_eqx.learners.sos import SOS as SOS
from pola_eqx.learners.table import CoPlayers as CoPlayers, Table as Table, seat as seat
from pola_eqx.learners.update import Algorithm as Algorithm
from pola_eqx.matchmaking.modelling import Modelling as Modelling
from pola_eqx.matchmaking.pool import Pool as Pool
from pola_eqx.matchmaking.seating import Seating as Seating
from pola_eqx.matchmaking.self_play import SelfPlay as SelfPlay
from pola_eqx.networks.adapter import Adapter as Adapter
from pola_eqx.networks.base import Network as Network
from pola_eqx.networks.central import Central as Central
from pola_eqx.networks.cnn import CNN as CNN
from pola_eqx.networks.context import Context as Context
from pola_eqx.networks.gru import GRU as GRU
from pola_eqx.networks.meta_policy import MetaPolicy as MetaPolicy
from pola_eqx.networks.mlp import MLP as MLP
from pola_eqx.networks.preconditioned import Preconditioned as Preconditioned
from pola_eqx.networks.spaces import ObservationSpace as ObservationSpace
from pola_eqx.networks.tabular import Tabular as Tabular
from pola_eqx.runs.loading import load_population as load_population
from pola_eqx.runs.tidy import load_metrics as load_metrics
from pola_eqx.strategies.base import (
    Automaton as Automaton,
    MemoryOne as MemoryOne,
    Strategy as Strategy,
)
from pola_eqx.training.loop import TrainState as TrainState, train as train
from pola_eqx.trials.coala import COALA as COALA
from pola_eqx.trials.good_shepherd import GoodShepherd as GoodShepherd
from pola_eqx.trials.mfos import MFOS as MFOS
from pola_eqx.trials.shaper import Shaper as Shaper
from pola_eqx.trials.stages import Stages as Stages
from pola_eqx.trials.trial import Trial as Trial
from pola_eqx.tuning.call import TunedResults as TunedResults, tune as tune

_gc.set_threshold(*_gc_thresholds)

# Every import above is an export. The subpackages, which importing binds here too, are not.
__all__ = [  # pyright: ignore[reportUnsupportedDunderAll]
    name
    for name, value in sorted(globals().items())
    if not name.startswith("_") and value is not _sys.modules.get(f"{__name__}.{name}")
]
