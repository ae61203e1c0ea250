import pytest

from pola_eqx.config.experiment import load_experiment

SHARED = "--lr_out 0.003 --lr_v 0.0005 --rollout_len 50 --layers_before_gru 1 --hidden_size 64"


@pytest.fixture
def convert(cli, tmp_path):
    def run(flags):
        printed = cli("convert", "--", *flags.split())
        (tmp_path / "converted.toml").write_text(printed.out)
        return load_experiment("converted.toml").settings, printed.err

    return run


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            f"--env ipd --n_update 101 --inner_steps 2 --outer_steps 200 --lr_in 0.005 {SHARED} "
            "--batch_size 2000 --inner_beta 10 --outer_beta 100",
            {
                "game.kind": "contribution",
                "game.factor": 1.33,
                "updates": 101,
                "estimator.batch": 2000,
                "critic.hidden": 64,
                "policy.encoder_layers": 1,
                "learner.inner_steps": 2,
                "learner.inner_rate": 0.005,
                "learner.inner_beta": 10,
                "learner.outer_steps": 200,
                "learner.outer_rate": 0.003,
                "learner.outer_beta": 100,
                "learner.critic_rate": 0.0005,
            },
        ),
        ("", {"game.kind": "coin", "seed": 1, "policy.encoder_layers": 2, "estimator.batch": 4000}),
        (
            "--hid 8 --optim SGD --no_b",
            {"policy.hidden": 8, "learner.optimizer": "sgd", "critic.kind": "none"},
        ),
        ("--outer_steps=2 --rev", {"estimator.reverse_kl": True, "learner.outer_beta": 0}),
        (
            f"--opp_model --opp_model_data_batches 200 {SHARED}",
            {
                "opponents.kind": "modelling",
                "opponents.batches": 200,
                "opponents.policy_rate": 0.003,
            },
        ),
    ],
    ids=["published", "defaults", "abbreviations", "equals sign", "opponent models"],
)
def test_flags_become_the_equivalent_experiment(convert, flags, expected):
    settings, notes = convert(flags)
    assert {key: settings[key] for key in expected} == expected
    assert not notes


def test_flags_without_an_equivalent_are_named(convert):
    _, notes = convert("--split_coins --checkpoint_every 10 --inner_beta 3 --contrib_factor 1.5")
    named = [line.split()[0] for line in notes.splitlines()]
    assert named == ["--split_coins", "--checkpoint_every", "--inner_beta", "--contrib_factor"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--inner 2", "ambiguous"), ("--nope", "--nope"), ("--gamma 2", "estimator.discount")],
)
def test_bad_flags_are_refused(refused, flags, message):
    assert message in refused("convert", "--", *flags.split())
