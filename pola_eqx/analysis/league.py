"""A league of trained agents."""

import functools
import math

from pola_eqx.analysis.entrants import OWN_SEED, Entrants
from pola_eqx.analysis.figures import draw_heat_maps
from pola_eqx.analysis.findings import Findings, Row
from pola_eqx.core.console import log
from pola_eqx.evaluation.league import League


def play_league(entrants: Entrants, episodes: int) -> Findings:
    """Play each section's rows against its columns, and among the agents that they trained with."""
    league, table, heat_maps = League(entrants.game, entrants.roster, episodes), [], []
    for section in entrants.sections():
        cells = []
        for row in section.rows:
            log(f"Playing {row.label} against {len(section.columns)} entrants ...")
            scores = {x.label: league.cross_play(row.teams, x.teams) for x in section.columns}
            if row.run is None:  # a strategy's partners are its copies
                own = scores[row.label]._replace(strangers=False)
            else:
                own = league.own_seed_play(row.teams)
            cells += [
                {"entrant": row.label, "against": against, "reward": score.mean}
                | {"standard_error": score.error, "seats": section.seats}
                | {"strangers": score.strangers}
                for against, score in [*scores.items(), (OWN_SEED, own)]
            ]
        table += cells
        method = "across seeds, with standard errors"
        heat_maps.append(section.heat_map(method, cells, _text))

    printed = [line for heat_map in heat_maps for line in heat_map.printed()]
    if any(map(_has_met_partners, table)):
        printed += [
            "* These agents trained together, as there is no other training for them to meet."
        ]
    figures = {"league.png": functools.partial(draw_heat_maps, *heat_maps)}
    return Findings({"league.csv": table}, figures, printed)


def _text(cell: Row) -> str:
    error = f"\n±{cell['standard_error']:z.3f}" if math.isfinite(cell["standard_error"]) else ""
    return f"{cell['reward']:z.3f}{'*' * _has_met_partners(cell)}{error}"


def _has_met_partners(cell: Row) -> bool:
    return not cell["strangers"] and cell["against"] != OWN_SEED
