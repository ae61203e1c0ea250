import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    GRU,
    MLP,
    ContributionGame,
    Network,
    ObservationSpace,
    Preconditioned,
    SettingError,
    Tabular,
)
from pola_eqx.networks.base import prepare
from tests.helpers import KEY, flat


@eqx.filter_jit  # one program, in place of one for each operation
def make(kind, *arguments, **settings):
    return kind(*arguments, **settings)


def test_the_gru_starts_as_in_flax():
    gru = make(GRU, ObservationSpace(37), 101, hidden=211, key=KEY)
    for weight, fan_in in (
        (gru.encoder[0].weight, 37),
        (gru.cell.weight_ih, 211),
        (gru.head.weight, 211),
    ):
        assert np.var(weight) * fan_in == pytest.approx(1, rel=0.05)
        assert np.abs(weight).max() * fan_in**0.5 < 2.3  # truncated
    gates = np.split(np.asarray(gru.cell.weight_hh), 3)
    for gate in gates:
        np.testing.assert_allclose(gate @ gate.T, np.eye(211), atol=1e-3)
    assert not np.allclose(gates[0], gates[1])
    assert not flat((gru.encoder[0].bias, gru.cell.bias, gru.cell.bias_n, gru.head.bias)).any()


@pytest.mark.parametrize("layers", [0, 1, 2])
def test_the_gru_and_its_tabulated_form_compute_the_papers_network(layers):
    space = ContributionGame().observation_space
    memory = jnp.linspace(-1, 1, 5)

    @jax.jit
    @jax.vmap
    def results(observation):
        gru = GRU(space, 3, hidden=5, encoder_layers=layers, key=KEY)
        gru = jax.tree.map(lambda x: x + 0.3 * np.cos(np.arange(x.size)).reshape(x.shape), gru)
        assert not isinstance(gru.prepared(), GRU)
        features = observation
        if layers > 0:
            features = jax.nn.relu(gru.encoder[0](features))
        if layers > 1:
            features = gru.encoder[1](features)
        state = gru.cell(features, memory)
        forms = gru, gru.prepared(), prepare(gru, space)
        return (state, gru.head(state)), [network(memory, observation) for network in forms]

    expected, found = results(jnp.array(space.listing))
    for result in found:
        np.testing.assert_allclose(flat(result), flat(expected), atol=1e-6)


def test_the_mlp_applies_its_activation_between_layers():
    mlp = make(MLP, ObservationSpace(3), 2, hidden=5, depth=2, activation="tanh", key=KEY)
    first, second, head = mlp.layers
    observation = jnp.array([1.0, -2.0, 0.5])
    assert eqx.tree_equal(
        mlp(None, observation)[1], head(jnp.tanh(second(jnp.tanh(first(observation)))))
    )


@pytest.mark.parametrize(("outputs", "head_gain"), [(1, 1), (4, 0.01)], ids=["critic", "policy"])
def test_an_orthogonal_mlp_has_ppos_gains(outputs, head_gain):
    mlp = make(MLP, ObservationSpace(3), outputs, hidden=5, depth=2, init="orthogonal", key=KEY)
    for layer, gain in zip(mlp.layers, [2**0.5, 2**0.5, head_gain], strict=True):
        np.testing.assert_allclose(np.linalg.svd(layer.weight, compute_uv=False), gain, rtol=1e-4)
        assert not layer.bias.any()


def test_impossible_networks_name_their_cause():
    with pytest.raises(SettingError, match="more observations than"):
        Tabular(ContributionGame(agents=64).observation_space, 2, key=KEY)
    with pytest.raises(SettingError, match="numbers its observations"):
        Tabular(ObservationSpace(3), 2, key=KEY)
    with pytest.raises(SettingError, match="hidden: must be at least 1"):
        GRU(ObservationSpace(3), 2, hidden=0, key=KEY)


class Shortcut:
    def initial_memory(self):
        return None

    def __call__(self, memory, observation):
        return None, jnp.zeros(2)

    def prepared(self):
        return Tabular(ContributionGame().observation_space, 2, key=KEY)


def test_a_shortcut_is_not_taken_past_a_subclasss_own_call():
    def call(self, memory, observation):
        return memory, jnp.ones(2)

    space = ContributionGame().observation_space
    assert isinstance(prepare(type("Mixed", (Shortcut, Network), {})(), space), Tabular)
    for network in (
        make(type("Own", (GRU,), {"__call__": call}), space, 2, hidden=5, key=KEY),
        type("Own", (Preconditioned,), {"__call__": call})(space, 2, key=KEY),
        type("Own", (Shortcut, Network), {"__call__": call})(),
    ):
        assert prepare(network, space) is network
