"""Integers beside hundreds of reals. Given the integer each model is Gaussian, so its answer is exact."""

import numpy as np
import pytest
from scipy import special, stats

from bayesgate import Sampler, UserError

ROWS = 280
TIMES = np.arange(ROWS)
STEPS = np.minimum.outer(TIMES, TIMES)


def exact(y, priors, laws):
    """The probability of each value, from the mean and covariance that it gives the data."""
    logs = np.log(priors) + [stats.multivariate_normal(*law).logpdf(y) for law in laws]
    return special.softmax(logs)


def assert_right(draws, values, chances):
    mean = chances @ values
    sd = np.sqrt(chances @ (values - mean) ** 2)
    assert abs(draws.mean() - mean) < 0.1 * sd
    assert draws.std() == pytest.approx(sd, rel=0.1)
    assert set(np.unique(draws)) <= set(values)


def test_a_step_in_a_drifting_level():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.05, ROWS).cumsum() + 2.5 * (TIMES >= 110) + rng.normal(size=ROWS)
    text = f"""
        Data<vector<Real>> y, t; Param<vector<Real>> x({ROWS}); Param<Real> shift; Param<Int> change;
        change |= DiscreteUniform(90, 150); shift |= Normal(0, 3); x[0] |= Normal(0, 1);
        for (k = 1; k < {ROWS}; k++) {{ x[k] |= Normal(x[k - 1], 0.05); }}
        y |= Normal(x + (t >= change ? shift : 0), 1);
    """
    values, drift = np.arange(90, 151), 1 + 0.05**2 * STEPS + np.eye(ROWS)
    laws = ((None, drift + 9 * np.outer(change <= TIMES, change <= TIMES)) for change in values)
    found = Sampler(text, {"y": y, "t": TIMES}).sample(ess=2000)
    assert_right(found["change"].values, values, exact(y, 1, laws))


def test_a_switch_follows_new_data():
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, ROWS))
    text = f"""
        Data<vector<Real>> x, y; Param<vector<Real>> a({ROWS}); Param<Real> slope; Param<Int> used;
        used |= Bernoulli(0.5); slope |= Normal(0, 0.3); a |= Normal(0, 0.5);
        y |= Normal(a + used * slope * x, 1);
    """
    sampler, plain = Sampler(text, {"x": x, "y": noise}), 1.25 * np.eye(ROWS)
    for y in (noise, noise + 0.13 * x):
        chances = exact(y, 1, [(None, plain), (None, plain + 0.09 * np.outer(x, x))])
        assert_right(sampler.sample({"y": y}, ess=2000)["used"].values, np.arange(2), chances)


def counted(spread):
    y = 7.4 + np.random.default_rng(2).normal(0, spread, ROWS)
    text = f"""
        Data<vector<Real>> y; Param<vector<Real>> a({ROWS}); Param<Int> n;
        n |= Poisson(6); a |= Normal(0, {spread}); y |= Normal(a + n, 1);
    """
    return Sampler(text, {"y": y - y.mean() + 7.1})


def test_an_integer_that_the_data_settle():
    assert (counted(0.5).sample(ess=1000)["n"] == 7).all()


def test_an_integer_that_only_the_reals_pin_is_refused():
    """Its sd is 0.6, but no chain can leave the value that the offsets have adjusted to."""
    with pytest.raises(UserError, match=r"(?s)out of reach.* n .*R-hat"):
        counted(10).sample()


def test_an_integer_for_each_row_is_pointed_to_a_mixture():
    text = f"Param<vector<Int>> z({ROWS}); Param<Real> p; p |= Beta(1, 1); z |= Bernoulli(p);"
    with pytest.raises(UserError, match="summed out, by writing a mixture"):
        Sampler(text)
