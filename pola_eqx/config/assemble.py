"""From resolved settings to the modules that they describe."""

import dataclasses
from collections.abc import Container
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from pola_eqx.agents.agent import Agent
from pola_eqx.config.errors import keys_in, keys_in_trial, keys_under
from pola_eqx.config.first_agents import FirstAgents, GroupMaker, NetworkSpec
from pola_eqx.config.groups import (
    REST,
    agents_by_group,
    data_by_group,
    groups_in,
    named_tables,
    prefix_of,
)
from pola_eqx.config.kinds import AGENT_TABLES, KINDS, RULE_TABLES, is_own_kind
from pola_eqx.config.layers import WRAPPER_TABLES
from pola_eqx.config.options import Identities
from pola_eqx.config.resolve import CENTRAL, Resolved
from pola_eqx.config.setup import Modules, has_exact_scores
from pola_eqx.config.strategies import strategies_of
from pola_eqx.config.values import is_per_agent
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.settings import Scalar, arguments_of
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.play import Lineup
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.games.base import Game
from pola_eqx.games.check import check_structure
from pola_eqx.games.society.game import Society
from pola_eqx.games.wrappers.identified import Identified
from pola_eqx.hooks.applying import check_hook
from pola_eqx.hooks.base import Hook
from pola_eqx.hooks.tracker import Tracker
from pola_eqx.learners.base import Learner
from pola_eqx.learners.frozen import Frozen
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.taylor import FirstOrderLearner
from pola_eqx.learners.update import Algorithm
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.networks.central import Central
from pola_eqx.strategies.classics import Strategies
from pola_eqx.trials.base import example_learner
from pola_eqx.trials.trial import Trial

# Two ways to say one thing. Where both are set, the second holds, so that it can be overridden.
_OVERRULED_BY = {"game.benefit_cost": "game.factor"}
ONLY_FOR_TOOLS = "values are exact, so only league, exploit and watch read it"
NO_SEATS = "the groups fill every seat"
_NETWORKS = ("policy", "critic", "model", "trial.policy", "trial.critic")


@dataclasses.dataclass(frozen=True)
class _Part:
    """A group, with one rule for all its agents or one for each."""

    group: GroupMaker
    rules: list[Algorithm]
    ignored: dict[str, str] = dataclasses.field(default_factory=dict)


def assemble(resolved: Resolved) -> tuple[Modules, dict[str, str]]:
    """Return the modules, and the reason for each key that has no effect on them."""
    settings = resolved.settings
    overruled = {key: f"{by} is set" for key, by in _OVERRULED_BY.items() if by in settings}
    graph, has_society = _module(resolved, "graph"), resolved.classes.get("society") is not None
    game = _game(resolved, 2 if has_society else _seats_at_a_table(settings), without=overruled)
    game, ignored = _with_identities(resolved, _wrapped(resolved, game))
    if has_society:
        game, graph = _society(resolved, game, graph), Everyone()
        if game.hides_game:
            ignored["game.observation"] = "pairs last one round, so no agent sees a move"
    ignored |= overruled
    data, strategies = data_by_group(settings), strategies_of(resolved, game)
    parts = {}
    for name, seats in agents_by_group(settings).items():
        prefix = prefix_of(name)
        with keys_under(prefix):
            if (scripted := settings.get(f"{prefix}scripted")) is not None:
                parts[name] = _scripted_part(
                    strategies.get(scripted, scripted), game, seats, data[name]
                )
            else:
                parts[name] = _part(
                    resolved.part(prefix), game, seats, settings["agents"], data[name]
                )
        ignored |= {prefix + key: reason for key, reason in parts[name].ignored.items()}
    if REST not in parts:
        defaults = [key for key in resolved.arguments if key.partition(".")[0] in AGENT_TABLES]
        ignored |= dict.fromkeys(defaults, NO_SEATS)
    _require_critics_alike(resolved, parts)

    learner, by_pool = _in_pool(resolved, game, _learner(list(parts.values())), graph, strategies)
    is_one_table = settings["agents"] == game.agents
    if not (isinstance(learner, FirstOrderLearner) and is_one_table and learner.order != "turns"):
        unshared = [key for key in settings if key.endswith("learner.share_batches")]
        ignored = (
            dict.fromkeys(unshared, "it needs one rule for all the agents at one table") | ignored
        )
    is_built_in = not is_own_kind(settings["game.kind"])
    is_exact = has_exact_scores(game, learner, settings.get("evaluation.discount"))
    if is_exact and is_built_in and not _chain_counts_rounds(game):
        ignored["game.rounds"] = ONLY_FOR_TOOLS
    agents = FirstAgents(game, tuple(part.group for part in parts.values()))
    modules = Modules(game, learner, agents, _hooks(resolved), strategies, groups_in(settings))
    return modules, ignored | by_pool


def _game(resolved: Resolved, seats: int, without: Container[str]) -> Game:
    settings = {key: value for key, value in resolved.settings.items() if key not in without}
    resolved = dataclasses.replace(resolved, settings=settings)
    try:
        game = _module(resolved, "game", agents=seats)
    except SettingError as error:
        if error.key == "agents" and "seats" in settings:
            raise SettingError("seats", error.problem) from None
        raise
    if is_own_kind(settings["game.kind"]):
        check_structure(game)
    return game


def _wrapped(resolved: Resolved, game: Game) -> Game:
    for table in WRAPPER_TABLES:
        if resolved.classes.get(table) is not None:
            game = _module(resolved, table, game=game)
    return game


def _society(resolved: Resolved, game: Game, graph: Graph) -> Society:
    """The society of all the agents, or in a pool of each table's."""
    settings = resolved.settings
    seats = _seats_at_a_table(settings)
    if seats < settings["agents"] and type(graph) is not Everyone:
        raise SettingError(
            "graph.kind", "a society on a graph must hold all the agents: unset seats"
        )
    try:
        return _module(resolved, "society", game=game, agents=seats, graph=graph)
    except SettingError as error:
        if error.key.startswith(("society.graph", "society.game")):
            raise SettingError(error.key.removeprefix("society."), error.problem) from None
        raise


def _chain_counts_rounds(game: Game) -> bool:
    """Whether exact values end with the episode, and so have more states if it is longer."""
    try:
        longer = dataclasses.replace(game, rounds=game.rounds + 1)
        chains = [eqx.filter_eval_shape(each.chain) for each in (game, longer)]
    except (SettingError, TypeError):
        return False
    return chains[0].observations.shape != chains[1].observations.shape


def _hooks(resolved: Resolved) -> tuple[Hook, ...]:
    hooks = []
    for table in named_tables("hook", resolved.settings):
        if resolved.classes[table] is not None:
            hooks.append(_module(resolved, table))
            with keys_in(table):
                check_hook(hooks[-1], "kind")
    return tuple(hooks)


def trackers_of(resolved: Resolved) -> tuple[Tracker, ...]:
    """The trackers that the tables `tracker.NAME` describe."""
    trackers = []
    for table in named_tables("tracker", resolved.settings):
        if (cls := resolved.classes[table]) is not None:
            with keys_in(table):
                trackers.append(cls(**resolved.table(table)))
    return tuple(trackers)


def _learner(parts: list[_Part]) -> Algorithm:
    """The one learner that serves every seat."""
    if len(parts) == 1 and len(parts[0].rules) == 1:
        return parts[0].rules[0]
    by_seat: list[Any] = []
    for part in parts:
        by_seat += part.rules * part.group.count if len(part.rules) == 1 else part.rules
    for learner in by_seat:
        _require_rule(learner, "groups and lists of settings")
    with keys_in("learner"):
        return PerAgent(by_seat)


def _require_rule(learner: Algorithm, needed_by: str) -> None:
    if not isinstance(learner, Learner):
        problem = f"{type(learner).__name__} trains all agents at once"
        raise SettingError("learner.kind", f"{problem}, but {needed_by} need a Learner")


def _scripted_part(strategy: Any, game: Game, seats: range, data: dict[str, Array]) -> _Part:
    Agent.scripted(game, strategy)
    return _Part(GroupMaker(len(seats), scripted=strategy, data=data), [Frozen()])


def _part(
    resolved: Resolved, game: Game, seats: range, agents: int, data: dict[str, Array]
) -> _Part:
    unused = _unused_critics(resolved)
    specs = {
        table: None if table in unused else _network_spec(resolved, table, game)
        for table in _NETWORKS
    }
    ignored = {
        key: reason
        for table, reason in unused.items()
        for key in resolved.arguments
        if key.startswith(f"{table}.") and resolved.classes[table] is not None
    }

    rules = [_rule(each, specs) for each in _by_seat(resolved, seats, agents)]
    learner = rules[0]
    group = GroupMaker(
        len(seats),
        specs["policy"],
        specs["critic"],
        learner.action_values,
        weights={
            key.removeprefix("weights."): _as_weights(key, value)
            for key, value in resolved.settings.items()
            if key.startswith("weights.")
        },
        data=data,
    )

    def inspect() -> None:
        agent = _create(group, game)
        if isinstance(learner, Learner):
            learner.initial_state(game, agent, jax.random.key(0))
        for name, reason in _ignored_by(learner, agent).items():
            ignored[name if "." in name else f"learner.{name}"] = reason
        if "trial" in resolved.classes:
            trial = _trial(_by_seat(resolved, seats, agents)[0], specs)
            ignored.update(_ignored_in_trial(trial, game, agent))

    jax.eval_shape(inspect)
    return _Part(group, rules, ignored)


def _ignored_by(learner: Algorithm, agent: Agent) -> dict[str, str]:
    """`learner.ignored_settings`, less what a subclass may have found a use for."""
    built_in = {cls for kinds in KINDS.values() for cls in kinds.built_in.values()}

    def may_use_more(each: Any) -> bool:
        return type(each) not in built_in and "ignored_settings" not in vars(type(each))

    if any(map(may_use_more, [learner, *learner.parts().rules])):
        return {}
    ignored = learner.ignored_settings(agent)
    if all(type(each) in built_in for each in learner.parts().estimators):
        return ignored
    return {key: reason for key, reason in ignored.items() if not key.startswith("estimator.")}


def _uses_critic(classes: dict[str, Any], rule: str = "learner") -> bool:
    return getattr(classes.get(rule), "uses_critic", True)


def _unused_critics(resolved: Resolved) -> dict[str, str]:
    """The tables of critics that nothing would use, each with the reason."""
    classes, unused = resolved.classes, {}
    if "trial" in classes and classes["trial.policy"] is None:
        unused["trial.critic"] = "the learners are copies, with the agents' own critics"
    elif not _uses_critic(classes):
        unused["critic"] = "this rule needs no critic"
    if not _uses_critic(classes, "trial.learner"):
        unused["trial.critic"] = "the learners' rule needs no critic"
    if classes.get("estimator") is Exact:
        unused |= dict.fromkeys(["critic", "trial.critic"], "exact values need no critic")
    return unused


def _ignored_in_trial(trial: Trial, game: Game, shaper: Agent) -> dict[str, str]:
    learner = example_learner(trial, game, shaper)
    with keys_in_trial("learner", *(("policy", "critic") if trial.policy else ())):
        trial.learner.initial_state(game, learner, jax.random.key(0))
        lineup = Lineup.of(tree_broadcast(learner.policy, game.agents))
        trial.stage_estimator.play(game, lineup, jax.random.key(0))
    return {
        name if "." in name else f"trial.learner.{name}": reason
        for name, reason in _ignored_by(trial.learner, learner).items()
    }


@eqx.filter_jit  # so that the points of a sweep share a trace
def _create(group: GroupMaker, game: Game) -> Agent:
    return group.create(game, jax.random.key(0))[0]


def _by_seat(resolved: Resolved, seats: range, agents: int) -> list[Resolved]:
    """The settings once, or once for each seat if any is a list with a number for each."""
    lists = {
        key: value
        for key, value in resolved.settings.items()
        if key.partition(".")[0] in RULE_TABLES and is_per_agent(value, resolved.arguments[key])
    }
    for key, value in lists.items():
        if len(value) not in (len(seats), agents):
            raise SettingError(key, f"expected one number or {len(seats)}, got {len(value)}")

    if not lists:
        return [resolved]

    def at(seat: int) -> Resolved:
        # A list covers either every agent or just this group.
        own = {
            key: values[seat] if len(values) == agents else values[seats.index(seat)]
            for key, values in lists.items()
        }
        return dataclasses.replace(resolved, settings=resolved.settings | own)

    return [at(seat) for seat in seats]


def _rule(resolved: Resolved, specs: dict[str, NetworkSpec | None]) -> Algorithm:
    if "estimator" not in resolved.classes:
        return _module(resolved, "learner")
    trial = {"trial": _trial(resolved, specs)} if "trial" in resolved.classes else {}
    learner = _with_estimator(resolved, "learner", _module(resolved, "estimator"), **trial)
    if (wrapper := resolved.classes["opponents"]) is not None:
        _require_rule(learner, "self-play and opponent models")
        networks = {"policy": specs["model"] or specs["policy"], "critic": specs["critic"]}
        supplied = {name: each for name, each in networks.items() if name in arguments_of(wrapper)}
        learner = _module(resolved, "opponents", learner=learner, **supplied)
    return learner


def _trial(resolved: Resolved, specs: dict[str, NetworkSpec | None]) -> Trial:
    estimator = _module(resolved, "estimator")
    learner = _with_estimator(resolved, "trial.learner", estimator)
    return _module(
        resolved,
        "trial",
        learner=learner,
        policy=specs["trial.policy"],
        critic=specs["trial.critic"],
        estimator=None if learner.parts().estimator else estimator,
    )


def _with_estimator(resolved: Resolved, table: str, estimator: Estimator, **more: Any) -> Any:
    """The rule of `table`, which is given the estimator if it takes one."""
    if (argument := arguments_of(resolved.classes[table]).get("estimator")) is None:
        return _module(resolved, table, **more)
    if isinstance(wanted := argument.annotation, type) and not isinstance(estimator, wanted):
        raise SettingError("estimator.kind", f"this learner takes only {wanted.__name__}")
    return _module(resolved, table, estimator=estimator, **more)


def _module(resolved: Resolved, table: str, **supplied: Any) -> Any:
    cls = resolved.classes[table]
    assert cls is not None
    with keys_in(table):
        _require_converters(cls)
        return cls(**resolved.table(table), **supplied)


def _require_converters(cls: type) -> None:
    """A file gives Python numbers, which a field that is annotated as an array would refuse."""
    has_own_constructor = not vars(cls)["__dataclass_params__"].init
    for field in () if has_own_constructor else dataclasses.fields(cls):
        argument = arguments_of(cls).get(field.name)
        is_array = argument is not None and argument.annotation is Scalar
        if is_array and "converter" not in field.metadata:
            raise SettingError(field.name, "is an array, so its field needs converter=as_scalar")


def _network_spec(resolved: Resolved, table: str, game: Game) -> NetworkSpec | None:
    if (cls := resolved.classes.get(table)) is None:
        return None
    settings = resolved.table(table)
    is_central = resolved.arguments.get(f"{table}.central") is CENTRAL and settings.pop("central")
    spec = NetworkSpec(cls, settings)
    if is_central:
        spec = NetworkSpec(Central, {"network": spec, "seats": game.agents})
    outputs = 1 if table.endswith("critic") else int(game.actions)
    with keys_in(table):
        eqx.filter_eval_shape(_make, spec, game, outputs)
    return spec


@eqx.filter_jit
def _make(spec: NetworkSpec, game: Game, outputs: int) -> Any:
    return spec(game.observation_space, outputs, key=jax.random.key(0))


def _as_weights(key: str, value: Any) -> Array:
    try:
        return jnp.asarray(1.0 * jnp.asarray(value))
    except (TypeError, ValueError, OverflowError):
        raise SettingError(key, "must be numbers, in rows of equal length") from None


def _require_critics_alike(resolved: Resolved, parts: dict[str, _Part]) -> None:
    """In a population with critics, a missing one counts as all zeros, which would bias GAE."""
    if not any(part.group.critic for part in parts.values()):
        return
    for name, part in parts.items():
        classes = resolved.part(prefix_of(name)).classes
        samples = issubclass(classes.get("estimator") or object, Sampled)
        if (
            samples
            and part.group.critic is None
            and "trial" not in classes
            and _uses_critic(classes)
        ):
            raise SettingError(
                f"{prefix_of(name)}critic.kind",
                "if any agent has a critic, all that learn need one",
            )


def _seats_at_a_table(settings: dict[str, Any]) -> int:
    """The size of the game."""
    agents = settings["agents"]
    if (seats := settings.get("seats", agents)) > agents:
        raise SettingError("seats", f"{agents} agents cannot fill a table of {seats}")
    return seats


def _in_pool(
    resolved: Resolved, game: Game, learner: Any, graph: Graph, strategies: Strategies
) -> tuple[Algorithm, dict[str, str]]:
    """`learner` in the experiment's pool, if that adds anything, and the keys without effect."""
    agents, cls = resolved.settings["agents"], resolved.classes["pool"]
    assert cls is not None
    given = resolved.table("pool")
    if scripted := resolved.table("pool.scripted"):
        given["scripted"] = scripted
    if own := {name: each for name, each in strategies.items() if name in scripted}:
        given["strategies"] = own
    defaults = {name: argument.default for name, argument in arguments_of(Pool).items()}
    is_default = cls is Pool and all(value == defaults[name] for name, value in given.items())
    draws_itself = not isinstance(learner, Learner) and type(graph) is Everyone
    if is_default and (agents == game.agents or draws_itself):
        graph.check(agents, game.agents)
        unused = ["pool.present", "pool.snapshots", "pool.redraw"]
        reason = "no co-player is drawn: set seats or pool.past"
        return learner, dict.fromkeys(
            unused, "it is self-play" if learner.parts().only_self_play else reason
        )

    with keys_in("pool"):
        pool = cls(learner=learner, graph=graph, **given)
    ignored = pool._ignored_in_pool(game, agents)
    return (learner if pool._adds_nothing(game, agents) else pool), ignored


def _with_identities(resolved: Resolved, game: Game) -> tuple[Game, dict[str, str]]:
    """`game` as the `identities` table has it, and the keys without effect."""
    identities = Identities(**resolved.table("identities"))
    if not identities.shown:
        return game, {"identities.tag_size": "identities.shown is false"}
    return Identified(game, resolved.settings["agents"], identities.tag_size), {}
