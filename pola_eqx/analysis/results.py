"""TEMPORARY"""

from pola_eqx.launch.final_scores import write_results  # noqa: F401
