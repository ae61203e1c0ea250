"""Moved to `pola_eqx.games.players`."""

from pola_eqx.games.players import RecallingTablePlayer, TablePlayer

__all__ = ["RecallingTablePlayer", "TablePlayer"]
