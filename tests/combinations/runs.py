"""A scenario as an experiment file or as `Modules`, and its run."""

import jax

import pola_eqx as pe
from tests.combinations import witness
from tests.combinations.witness import NAME, PRIZE

UPDATES = 150  # of a scenario whose training is examined
UNSCORED = "training", "rules"  # whose every update or trial would play all the scores' episodes


def run(s, folder, settings=None, seed=0):
    """Train `s`, and score it on enough episodes to play every table."""
    trains = s.tool == "training"
    settings = (settings or {}) | {"seed": seed, "seeds": s.seeds, "output.curves": False}
    settings |= {"updates": UPDATES if trains else 1, "evaluation.every": 1}
    settings["output.keep_every"] = settings["updates"]
    if s.tool != "questions":
        settings["evaluation.episodes"] = 2 if s.tool in UNSCORED else episodes(s)
    if s.source == "modules":
        return pe.run(modules(s), settings, out=folder, quiet=True)
    (file := folder.with_suffix(".toml")).write_text("game.rounds = 1")
    return pe.run(file, settings_of(s) | settings, out=folder, quiet=True)


def episodes(s):
    return 8 * s.seats * s.agents ** (s.seats - 1)


def settings_of(s):
    def kind(cls):
        return f"{cls.__module__}:{cls.__name__}"

    settings = {"agents": s.agents, "seats": s.seats, "identities.shown": s.identities}
    settings |= {"game.kind": kind(_game_class(s)), "game.alike": s.symmetric}
    settings |= {"game.prize": _prize(s), "policy.kind": kind(witness.Signed)}
    settings |= {"critic.kind": "none", "learner.kind": "frozen"}
    if s.tool == "training":
        settings["learner.kind"] = kind(witness.Reporter)
    if s.tool == "questions":
        settings |= {"learner.kind": "naive", "learner.outer_rate": 0, "estimator.kind": "exact"}
        settings["estimator.discount"] = 0
    if s.society:
        settings["society.first_good"] = 0
    if s.graph == "ring":
        settings |= {"graph.kind": "ring", "graph.reach": 2}
    if s.graph == "one way":
        settings |= {"graph.kind": "adjacency", "graph.lists": s.neighbours}
    if s.wrapper == "past":
        settings |= {"pool.past": 1, "pool.snapshots": 2}
    if s.wrapper == "subclass":
        settings["pool.kind"] = kind(witness.SubPool)
    if s.scripted == "partners":
        settings[f"pool.scripted.{NAME}"] = 1
    if s.scripted == "by value":
        settings["strategy.own.kind"] = kind(witness.Defector)
    for hook in _hooks(s):
        settings["hook.own.kind"] = kind(type(hook))
    if s.hook == "selection":
        settings["hook.own.heir"] = s.heir
    for group in named(s):
        own = _arguments(group)
        if group.scripted:
            own["scripted"] = NAME if s.scripted == "by name" else "own"
        settings |= {f"group.{group.name}.{key}": value for key, value in own.items()}
    return settings


def continuing(s, folder):
    """Return the settings by which each group that has weights starts from its agents there."""
    settings, first = {}, 0
    for group in s.groups:
        if not group.scripted:
            given = {"count": group.count, "from_run": str(folder), "from_agent": first}
            settings |= {f"group.{group.name}.{key}": value for key, value in given.items()}
        first += group.count
    return settings


def modules(s):
    game = game_of(s)
    rule = witness.Reporter() if s.tool == "training" else pe.Frozen()
    if s.tool == "questions":  # which gives exact scores of the first round
        rule = pe.Naive(estimator=pe.Exact(discount=0), outer_rate=0)
    if any(group.scripted or s.hook == "selection" for group in s.groups):
        by_group = [[pe.Frozen() if x.scripted else rule] * x.count for x in s.groups]
        rule = pe.PerAgent([each for rules in by_group for each in rules])
    options = {"past": 1, "snapshots": 2} if s.wrapper == "past" else {}
    if s.scripted == "partners":
        options["scripted"] = {NAME: 1}
    if options or s.graph != "everyone" or s.wrapper == "subclass":
        pool = witness.SubPool if s.wrapper == "subclass" else pe.Pool
        rule = pool(rule, graph=graph_of(s), **options)
    rule = witness.Delegate(rule) if s.wrapper == "algorithm" else rule
    return pe.Modules(game, rule, lambda key: population_of(s, game, key), _hooks(s))


def game_of(s):
    game = _game_class(s)(_prize(s), s.symmetric, agents=s.seats, rounds=1)
    game = pe.GameWrapper(game) if s.wrapper == "game" else game
    game = pe.Identified(game, s.agents) if s.identities else game
    return pe.Society(game, s.seats, first_good=0) if s.society else game


def graph_of(s):
    graphs = {"everyone": pe.Everyone(), "ring": pe.Ring(2), "one way": pe.Adjacency(s.neighbours)}
    return graphs[s.graph]


def population_of(s, game, key):
    agents = pe.Population.create(game, policy=witness.Signed, count=s.agents, key=key)
    if any(group.scripted for group in s.groups):
        player = pe.Agent.scripted(game, NAME if s.scripted == "by name" else witness.Defector())
        flags = [group.scripted for group in s.groups for _ in range(group.count)]
        agents = pe.Population.mix([player if x else agents[i] for i, x in enumerate(flags)])
    return agents.annotate(groups=groups_of(s)) if s.groups else agents


def groups_of(s):
    return [pe.Group(group.name, **_arguments(group)) for group in named(s)]


def named(s):
    return [group for group in s.groups if group.name != "others"]


def weights(population, name):
    """Read one of each agent's weights, whatever networks are around it."""
    policy = jax.device_get(population.agents.policy)
    options = [
        next(x for path, x in jax.tree.leaves_with_path(each) if name in str(path))
        for each in getattr(policy, "options", [policy])
    ]
    choices = getattr(policy, "choice", [0] * len(population))
    return [float(options[choice][agent]) for agent, choice in enumerate(choices)]


def _arguments(group):
    given = {"count": group.count, "seats": group.seats, "share_weights": group.share_weights}
    return {key: value for key, value in given.items() if value}


def _game_class(s):
    if s.tool == "questions":
        return witness.SubPolled if s.wrapper == "subclass" else witness.Polled
    return witness.SubWitness if s.wrapper == "subclass" else witness.Witness


def _prize(s):
    return 1.0 if s.hook == "prize" else PRIZE


def _hooks(s):
    hooks = {
        "idle": witness.Idle(),
        "selection": witness.Selection(s.heir),
        "prize": witness.Prize(),
    }
    return [hooks[s.hook]] if s.hook in hooks else []
