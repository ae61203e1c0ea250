"""The strategies that the tables `strategy.NAME` describe."""

from pathlib import Path

import jax

from pola_eqx.config.errors import keys_in
from pola_eqx.config.groups import named_tables
from pola_eqx.config.layers import Layer, locate, read_layers
from pola_eqx.config.resolve import Resolved, resolve
from pola_eqx.core.settings import arguments_of
from pola_eqx.errors import RunError, SettingError
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.strategies.base import Strategy
from pola_eqx.strategies.classics import known_strategies, scripted_strategy


def strategies_in(text: str, game: Game) -> dict[str, Strategy | Network]:
    """The strategies in a TOML file, or else the one of the class `package.module:Class`."""
    if text.endswith(".toml"):
        layers = read_layers(path := locate(text))
        settings = {
            k: v for x in layers for k, v in x.settings.items() if k.startswith("strategy.")
        }
        folders = [str(path.resolve().parent), str(Path.cwd())]
    else:
        settings, folders = {f"strategy.{text.partition(':')[2]}.kind": text}, [str(Path.cwd())]
    if not (strategies := strategies_of(resolve([Layer(settings)], folders), game)):
        raise RunError(f"{text} has no table [strategy.NAME]")
    return strategies


def strategies_of(resolved: Resolved, game: Game) -> dict[str, Strategy | Network]:
    """Each of them by name, if `game` can play it. A network gets the arguments that it names."""
    strategies = {}
    for table in named_tables("strategy", resolved.settings):
        if (cls := resolved.classes[table]) is None:
            continue
        if (name := table.partition(".")[2]) in (*known_strategies(game), "copy"):
            raise SettingError(table, f"the name {name} is taken")
        offered = {
            "observation_space": game.observation_space,
            "outputs": int(game.actions),
            "key": jax.random.key(0),
        }
        supplied = {key: value for key, value in offered.items() if key in arguments_of(cls)}
        with keys_in(table):
            strategies[name] = cls(**resolved.table(table), **supplied)
            scripted_strategy(game, strategies[name])
    return strategies
