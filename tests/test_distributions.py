"""Each distribution against SciPy, or against sums over a fine grid."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from pola_eqx import Categorical, Composite, Gaussian, SettingError
from tests.helpers import KEY

P, Q = jnp.array([0.3, -0.4]), jnp.array([-0.2, 0.1])  # a mean, and the log of a deviation


def test_a_plain_gaussian_is_scipys():
    gaussian, normal = Gaussian(1), stats.norm(0.3, np.exp(-0.4))
    assert gaussian.log_probability(P, jnp.array([1.1])) == pytest.approx(normal.logpdf(1.1))
    assert gaussian.entropy(P) == pytest.approx(normal.entropy())
    samples = jax.vmap(lambda key: gaussian.sample(P, key))(jax.random.split(KEY, 4000))
    assert stats.kstest(np.ravel(samples), normal.cdf).statistic < 0.03


def test_a_squashed_gaussian_is_a_density_over_its_actions(float64):
    gaussian, samples = Gaussian(1, low=2, high=5), jnp.linspace(-7, 7, 20_001)[:, None]
    p, q = P.astype(float), Q.astype(float)
    actions = np.ravel(jax.vmap(gaussian.action)(samples))
    log_p, log_q = (jax.vmap(gaussian.log_probability, (None, 0))(x, samples) for x in (p, q))

    def expected(values):
        return pytest.approx(np.trapezoid(np.exp(log_p) * values, actions), abs=1e-5)

    assert 2 < actions.min() < 2.001 and 4.999 < actions.max() < 5
    assert expected(1) == 1
    assert gaussian.entropy(p) == expected(-log_p)
    assert gaussian.divergence(p, q) == expected(log_p - log_q)


def test_a_saturated_gaussian_stays_finite_and_in_bounds():
    gaussian = Gaussian(2, low=0, high=5)

    @jax.jit
    @jax.value_and_grad
    def everything(outputs):
        parameters = gaussian.parameters(outputs, None)
        sample = jax.lax.stop_gradient(gaussian.sample(parameters, KEY))
        return gaussian.log_probability(parameters, sample) + gaussian.entropy(parameters)

    value, gradient = everything(jnp.array([90.0, -90, -200, 5]))
    assert np.isfinite(value) and np.isfinite(gradient).all()
    assert gaussian.action(jnp.array([90.0, -90])).tolist() == [5, 0]


def test_a_composite_adds_up_its_parts_and_leaves_out_masked_numbers():
    both = Composite({"move": Categorical(3), "force": Gaussian(2)})
    mask = {"move": jnp.array([True, False, True]), "force": jnp.array([False, True])}
    p = both.parameters(jnp.array([0, 9, np.log(3), 7, 0.3, 7, -0.4]), mask)
    q = both.parameters(jnp.array([0, 1, 0, -5, -0.2, 2, 0.1]), mask)
    sample, normal = (
        {"move": jnp.array(2), "force": jnp.array([0, 1.1])},
        stats.norm(0.3, np.e**-0.4),
    )
    assert both.log_probability(p, sample) == pytest.approx(np.log(0.75) + normal.logpdf(1.1))
    assert both.entropy(p) == pytest.approx(stats.entropy([1, 3]) + normal.entropy())
    apart = stats.entropy([1, 3], [1, 1]) + float(Gaussian(1).divergence(P, Q))
    assert both.divergence(p, q) == pytest.approx(apart, rel=1e-5)


def test_the_whole_array_path_gives_what_the_methods_do():
    plain, one_by_one = Categorical(3), Composite({"only": Categorical(3)})
    first, second = jax.random.normal(KEY, (2, 3, 5, 7))
    masks = jax.random.bernoulli(KEY, shape=(5, 7, 3))  # some allow nothing
    actions = jnp.argmax(masks, axis=-1)

    def measures(distribution, masks, actions):
        p, q = (distribution._batch_parameters(outputs, masks) for outputs in (first, second))
        return (
            distribution._batch_log_probability(p, actions),
            distribution._batch_divergence(p, q),
            distribution._batch_entropy(p),
        )

    expected = measures(one_by_one, {"only": masks}, {"only": actions})
    np.testing.assert_allclose(measures(plain, masks, actions), expected, atol=1e-6)
    assert np.min(expected[0]) > -10


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian(1, low=0), "give two finite bounds, or neither"),
        (lambda: Gaussian(3, low=[0, 0], high=1), "each must be one number or 3"),
        (lambda: Gaussian(1, low=1, high=1), "low must be below high"),
        (lambda: Composite({"move": 3}), "a dictionary from names to Distributions"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(SettingError, match=message):
        make()


@pytest.mark.parametrize(("action", "taken"), [(-1, 0), (1, 1), (3, 2)])
def test_a_scripted_action_beyond_a_bound_stands_for_the_bound(action, taken):
    chances = jax.nn.softmax(Categorical(3).outputs_for(action))
    np.testing.assert_array_equal(chances, np.eye(3)[taken])
