"""Finding the class that a table's `kind` names."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from jaxtyping import install_import_hook

from pola_eqx.config.errors import keys_under, nearest
from pola_eqx.config.importing import import_own, shared_environment
from pola_eqx.core.checking import CHECKER
from pola_eqx.core.definitions import is_flax_class, is_of_library, library_definitions, own_file
from pola_eqx.core.graphs import Adjacency, Cliques, Everyone, Graph, Lattice, Ring
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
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
from pola_eqx.games.society.game import Society
from pola_eqx.games.tandem import Tandem
from pola_eqx.games.trust import Trust
from pola_eqx.games.wrappers.base import GameWrapper
from pola_eqx.games.wrappers.side_actions import Gifts, Messages, Punishment
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.learners.advantage_alignment import AdvantageAlignment
from pola_eqx.learners.base import Learner
from pola_eqx.learners.frozen import Frozen
from pola_eqx.learners.lola import LOLA
from pola_eqx.learners.look_ahead import LookAhead
from pola_eqx.learners.loqa import LOQA
from pola_eqx.learners.naive import Naive
from pola_eqx.learners.pola import POLA
from pola_eqx.learners.ppo import PPO
from pola_eqx.learners.released_loqa import ReleasedLOQA
from pola_eqx.learners.response_shaping import ResponseShaping
from pola_eqx.learners.sos import SOS
from pola_eqx.learners.update import Algorithm
from pola_eqx.matchmaking.modelling import Modelling
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.matchmaking.self_play import SelfPlay
from pola_eqx.networks.adapter import Adapter, parameters_of
from pola_eqx.networks.base import Network
from pola_eqx.networks.cnn import CNN
from pola_eqx.networks.gru import GRU
from pola_eqx.networks.meta_policy import MetaPolicy
from pola_eqx.networks.mlp import MLP
from pola_eqx.networks.preconditioned import Preconditioned
from pola_eqx.networks.tabular import Tabular
from pola_eqx.strategies.base import Automaton, MemoryOne, Strategy
from pola_eqx.trials.coala import COALA
from pola_eqx.trials.good_shepherd import GoodShepherd
from pola_eqx.trials.mfos import MFOS
from pola_eqx.trials.shaper import Shaper
from pola_eqx.trials.trial import Trial

_GAMES = {
    "contribution": ContributionGame,
    "coin": CoinGame,
    "matrix": MatrixGame,
    "donation": Donation,
    "tandem": Tandem,
    "chicken": Chicken,
    "chicken_coop": ChickenCoop,
    "dilemma": SocialDilemma,
    "random_matrix": RandomMatrixGame,
    "cournot": Cournot,
    "fishery": Fishery,
    "negotiation": Negotiation,
    "trust": Trust,
    "jaxmarl": JaxMARL,
}
_GRAPHS = {
    "everyone": Everyone,
    "ring": Ring,
    "lattice": Lattice,
    "cliques": Cliques,
    "adjacency": Adjacency,
}
_NETWORKS = {"gru": GRU, "mlp": MLP, "tabular": Tabular, "cnn": CNN}
_POLICIES = _NETWORKS | {"preconditioned": Preconditioned}
_TRIAL_LEARNERS = {"good_shepherd": GoodShepherd, "shaper": Shaper, "mfos": MFOS, "coala": COALA}
_LEARNERS = {
    "pola": POLA,
    "lola": LOLA,
    "naive": Naive,
    "look_ahead": LookAhead,
    "sos": SOS,
    "ppo": PPO,
    "loqa": LOQA,
    "released_loqa": ReleasedLOQA,
    "advantage_alignment": AdvantageAlignment,
    "response_shaping": ResponseShaping,
    "frozen": Frozen,
}


@dataclasses.dataclass(frozen=True)
class Kinds:
    """A table's `kind` names a subclass of `base`, or one of `built_in`: by default the first."""

    base: type
    built_in: dict[str, Any]
    other_bases: tuple[type, ...] = ()


KINDS = {
    "game": Kinds(Game, _GAMES),
    "messages": Kinds(GameWrapper, {"plain": Messages, "none": None}),
    "gifts": Kinds(GameWrapper, {"plain": Gifts, "none": None}),
    "punishment": Kinds(GameWrapper, {"plain": Punishment, "none": None}),
    "society": Kinds(Society, {"plain": Society, "none": None}),
    "policy": Kinds(Network, _POLICIES | {"meta": MetaPolicy}),
    "critic": Kinds(Network, _NETWORKS | {"none": None}),
    "learner": Kinds(Algorithm, _LEARNERS | _TRIAL_LEARNERS),
    "estimator": Kinds(Estimator, {"sampled": Sampled, "exact": Exact}),
    "opponents": Kinds(Learner, {"live": None, "modelling": Modelling, "self_play": SelfPlay}),
    "model": Kinds(Network, {"policy": None} | _POLICIES),
    "trial": Kinds(Trial, {"plain": Trial}),
    "trial.learner": Kinds(Learner, {"naive": Naive} | _LEARNERS),
    "trial.policy": Kinds(Network, {"tabular": Tabular} | _POLICIES | {"copy": None}),
    "trial.critic": Kinds(Network, {"tabular": Tabular} | _NETWORKS | {"none": None}),
    "pool": Kinds(Pool, {"weighted": Pool}),
    "graph": Kinds(Graph, _GRAPHS),
}
# Tables of which there may be several, as `hook.NAME`.
NAMED_KINDS = {
    "hook": Kinds(Hook, {"none": None}),
    "tracker": Kinds(Tracker, {"none": None}),
    "strategy": Kinds(
        Network, {"memory_one": MemoryOne, "automaton": Automaton, "none": None}, (Strategy,)
    ),
}
# The tables in which a number may be a list with one for each agent, and those that a group has.
RULE_TABLES = ("learner", "estimator", "opponents", "trial")
AGENT_TABLES = ("policy", "critic", *RULE_TABLES, "model", "weights")


def default_kind(table: str) -> str:
    """The kind of a table that names none."""
    return next(iter(KINDS[table].built_in))


def is_own_kind(kind: str) -> bool:
    """Whether `kind` names a user's class, as `package.module:Class`."""
    return ":" in kind


def own_kinds(settings: dict[str, Any]) -> list[str]:
    """Each class of the user's that `settings` name, and the factory of an environment."""
    kinds = [x for key, x in settings.items() if key.endswith(".kind") or key == "game.name"]
    return [kind for kind in kinds if isinstance(kind, str) and is_own_kind(kind)]


def find_kind(table: str, kind: str, folders: Sequence[str]) -> type | None:
    """A built-in kind, or `package.module:Class` from the installed packages or `folders`."""
    kinds = KINDS.get(table) or NAMED_KINDS[table.partition(".")[0]]
    base, built_in = kinds.base, kinds.built_in
    key = f"{table}.kind"
    if kind in built_in:
        return built_in[kind]
    if table == "trial.learner" and kind in _TRIAL_LEARNERS:
        raise SettingError(key, f"{kind!r} plays trials itself, so it cannot learn in one")
    module_name, colon, class_name = kind.partition(":")
    if not (colon and all(map(str.isidentifier, [*module_name.split("."), class_name]))):
        raise SettingError(
            key, f"{kind!r} is not built in or 'package.module:Class'; {nearest(kind, built_in)}"
        )

    if is_of_library(module_name) and class_name in library_definitions():
        module_name = library_definitions()[class_name].__module__
    with install_import_hook(module_name, CHECKER):
        module = _import(key, module_name, folders)

    found = getattr(module, class_name, None)
    # Only the user's own functions, since a received file must not call `subprocess.run`.
    is_own_function = inspect.isfunction(found) and own_file(found.__module__)
    if base is Network and (is_own_function or is_flax_class(found)):
        return _adapted(found)
    if not (isinstance(found, type) and issubclass(found, (base, *kinds.other_bases))):
        raise SettingError(
            key, f"{kind.partition(':')[0]} has no subclass of {base.__name__} named {class_name}"
        )
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))  # pyright: ignore[reportAttributeAccessIssue]
        raise SettingError(key, f"{class_name} does not define {missing}")
    return found


def own_environment(game: type | None, name: Any, folders: Sequence[str]) -> dict[str, Any]:
    """Return the setting that replaces `game.name = "module:factory"`, or else none."""
    if not (game and issubclass(game, JaxMARL) and isinstance(name, str) and name.find(":") > 0):
        return {}
    # Without the type checker: an environment's annotations were not written for it.
    module = _import("game.name", name.partition(":")[0], folders)
    with keys_under("game."):
        return {"game.name": shared_environment(name, module)}


def _import(key: str, module_name: str, folders: Sequence[str]) -> ModuleType:
    try:
        return import_own(module_name, folders)
    except (ImportError, SyntaxError) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == module_name
        advice = "; put it beside the experiment file, or on PYTHONPATH" if is_missing else ""
        advice = "; leave out .py" if module_name.endswith(".py") else advice
        raise SettingError(key, f"cannot import {module_name}: {error}{advice}") from None


@functools.cache  # so that equal tables share a compilation
def _adapted(module: Any) -> type:
    """Return a class that has the settings of `module`, and makes an `Adapter` of it."""
    offered = {"memory": parameters_of(Adapter)["memory"]} | parameters_of(module)
    settings = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, each in offered.items()
        if name not in ("inputs", "rngs", "parent", "name")
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]

    def new(_: type, *arguments: Any, **keywords: Any) -> Adapter:
        return Adapter(*arguments, module=module, **keywords)

    vars(new)["__signature__"] = inspect.Signature(settings)
    return type(module.__name__, (), {"__new__": new, "__init__": new})
