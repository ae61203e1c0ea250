"""From the flags of the official `POLA_dice_jax.py` (commit b248b52) to an experiment."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from pola_eqx.config.experiment import build_experiment
from pola_eqx.config.layers import Layer
from pola_eqx.config.writing import to_toml
from pola_eqx.errors import RunError

# Each flag's default in that script, and the keys that take its value.
_DIRECT: dict[str, tuple[Any, ...]] = {
    "n_update": (5000, "updates"),
    "seed": (1, "seed"),
    "rollout_len": (50, "game.rounds"),
    "hidden_size": (32, "policy.hidden", "critic.hidden"),
    "layers_before_gru": (2, "policy.encoder_layers", "critic.encoder_layers"),
    "inner_steps": (1, "learner.inner_steps"),
    "outer_steps": (1, "learner.outer_steps"),
    "lr_in": (0.03, "learner.inner_rate"),
    "lr_out": (0.005, "learner.outer_rate"),
    "lr_v": (0.001, "learner.critic_rate"),
    "inner_beta": (0.0, "learner.inner_beta"),
    "outer_beta": (0.0, "learner.outer_beta"),
    "batch_size": (4000, "estimator.batch", "evaluation.episodes"),
    "gamma": (0.96, "estimator.discount"),
    "gae_lambda": (1.0, "estimator.gae_lambda"),
    "rev_kl": (False, "estimator.reverse_kl"),
    "print_every": (1, "evaluation.every"),
}
_INDIRECT = {
    "env": "coin",
    "optim": "adam",
    "no_baseline": False,
    "contrib_factor": 1.33,
    "grid_size": 3,
    "opp_model": False,
    "opp_model_steps_per_batch": 1,
    "opp_model_data_batches": 100,
}

_UNREAD = "the official script parses it and never reads it"
_MODEL_RATE = "the official script builds its models with --lr_out and --lr_v instead"
# Each flag's default, and why it has no equivalent.
_NO_EQUIVALENT: dict[str, tuple[Any, str]] = {
    "save_dir": (".", "use `pola-eqx run --out DIR`"),
    "load_dir": ("", "its checkpoints cannot be read; runs made here continue with `resume`"),
    "load_prefix": ("", "its checkpoints cannot be read; runs made here continue with `resume`"),
    "checkpoint_every": (50, "checkpoints go by time; see output.checkpoint_seconds"),
    "inspect_ipd": (False, "use `pola-eqx probe` on the run"),
    "init_state_coop": (False, "the first round always shows a start state of its own"),
    "zero_vals": (False, "the nearest is --no_baseline"),
    "om_lr_p": (0.005, _MODEL_RATE),
    "om_lr_v": (0.001, _MODEL_RATE),
    "diff_coin_reward": (1.0, _UNREAD),
    "diff_coin_cost": (-2.0, _UNREAD),
    "same_coin_reward": (1.0, _UNREAD),
    "hist_one": (False, _UNREAD),
    "print_info_each_outer_step": (False, _UNREAD),
    "split_coins": (False, _UNREAD),
    "val_update_after_loop": (False, _UNREAD),
    "std": (0.1, _UNREAD),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RunError(f"the official script would refuse these flags: {message}")


def convert(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The experiment as TOML, and a note on each given flag that it leaves out."""
    defaults = _INDIRECT | {flag: entry[0] for flag, entry in (_DIRECT | _NO_EQUIVALENT).items()}
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    for flag, default in defaults.items():
        if default is False:
            parser.add_argument(f"--{flag}", action="store_true")
        else:
            choices = ["ipd", "coin"] if flag == "env" else None
            parser.add_argument(f"--{flag}", type=type(default), choices=choices)
    given = vars(parser.parse_args(arguments))
    flags = defaults | given

    settings = {key: flags[flag] for flag, (_, *keys) in _DIRECT.items() for key in keys}
    settings |= {"description": "Converted from the official script's flags"}
    settings["learner.optimizer"] = flags["optim"].lower()
    notes = {flag: reason for flag, (_, reason) in _NO_EQUIVALENT.items()}
    if flags["env"] == "ipd":
        settings |= {"game.kind": "contribution", "game.factor": flags["contrib_factor"]}
        notes["grid_size"] = "it has no effect on the IPD"
    else:
        settings |= {"game.kind": "coin", "game.grid": flags["grid_size"]}
        notes["contrib_factor"] = "it has no effect on the Coin Game"
    if flags["opp_model"]:
        settings |= {
            "opponents.kind": "modelling",
            "opponents.batches": flags["opp_model_data_batches"],
            "opponents.steps": flags["opp_model_steps_per_batch"],
            "opponents.policy_rate": flags["lr_out"],
            "opponents.critic_rate": flags["lr_v"],
            "opponents.optimizer": settings["learner.optimizer"],
        }
    else:
        unused = ["opp_model_data_batches", "opp_model_steps_per_batch"]
        notes |= dict.fromkeys(unused, "it has no effect without --opp_model")
    critic = Layer({"critic.kind": "none"} if flags["no_baseline"] else {})

    experiment = build_experiment([Layer(settings), critic], [])
    for flag, (default, key, *_) in _DIRECT.items():
        if key in experiment.ignored and flags[flag] != default:
            notes[flag] = f"it has no effect, as {experiment.ignored[key]}"
    left_out = [f"--{flag} has no equivalent: {notes[flag]}" for flag in given if flag in notes]
    return "".join(f"# {note}\n" for note in left_out) + to_toml(experiment), left_out
