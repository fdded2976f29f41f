"""Programs for the gradient kernel, each as its text and its data."""

from functools import cache

import numpy as np

from bayesgate.program.frontend.source import Source
from bayesgate.program.hamiltonian import compile_hamiltonian


def grouped(groups, seed=0):
    rng = np.random.default_rng(seed)
    group = np.arange(3 * groups) % groups
    text = """
        Data<vector<Int>> g; Data<vector<Real>> y; Data<Int> K;
        Param<vector<Real>> a(K); Param<Real> mu, spread, noise;
        mu |= Normal(0, 5); spread |= Exponential(1); noise |= Uniform(0.1, 5);
        a |= Normal(mu, spread);
        y |= Normal(a[g], noise);
    """
    return text, {
        "K": groups,
        "g": group,
        "y": rng.normal(2, 1, groups)[group] + rng.normal(0, 0.5, len(group)),
    }


def walk(steps, seed=0):
    text = f"""
        Data<vector<Real>> y; Param<vector<Real>> x({steps});
        x[0] |= Normal(0, 10);
        for (t = 1; t < {steps}; t++) {{ x[t] |= Normal(x[t - 1], 0.5); }}
        y |= Normal(x, 1);
    """
    return text, {"y": np.random.default_rng(seed).normal(size=steps).cumsum()}


def walk_posterior(y):
    """The exact means and sds."""
    differences = np.diff(np.eye(len(y)), axis=0) / 0.5
    precision = differences.T @ differences + np.diag([1.01] + [1.0] * (len(y) - 1))
    covariance = np.linalg.inv(precision)
    return covariance @ y, np.sqrt(np.diag(covariance))


_rng = np.random.default_rng(1)
PROGRAMS = {
    "grouped": grouped(6),
    "walk": walk(9),
    "counts": (
        """
        Data<vector<Int>> g, y; Param<vector<Real>> rate(5);
        rate |= Gamma(2, 1);
        y |= Binomial(9, sigmoid(sqrt(rate[g]) - 1));
        """,
        {"g": np.arange(30) % 5, "y": _rng.integers(0, 9, 30)},
    ),
    "moving-average": (
        """
        Data<vector<Real>> y; Param<Real> phi, theta, noise;
        phi |= Uniform(-1, 1); theta |= Uniform(-0.9, 0.9); noise |= LogNormal(0, 1);
        nu[0] |= phi; nu[1] |= 0;
        for (t = 2; t < size(y); t++) {
            nu[t] |= phi * y[t - 1] + theta * (y[t - 1] - nu[t - 1]) + 0.05 * nu[t - 2];
        }
        y |= Normal(nu, noise);
        """,
        {"y": _rng.normal(size=70)},
    ),
    "switched": (
        """
        Data<vector<Real>> y; Param<vector<Real>> w(6); Param<Int> k;
        k |= DiscreteUniform(-1, 1); w |= Normal(0, 1); y |= Normal(w * (2 + k), 1);
        """,
        {"y": np.linspace(-3, 3, 6)},
    ),
    "functions": (
        """
        Data<vector<Real>> x, y; Param<vector<Real>> w(6); Param<Real> top in [-inf, 3];
        w |= StudentT(4, 0, 1); top |= Normal(0, 2);
        level |= sum(w * w) / (1 + abs(top));
        y |= Normal(x > 0 ? min(level, 2 + x) : softplus(top * x) + max(w[2], x), 1 + tanh(w[0]) / 2);
        """,
        {"x": _rng.normal(size=12), "y": _rng.normal(size=12)},
    ),
}


@cache
def compiled(name):
    text, data = PROGRAMS[name]
    return compile_hamiltonian(Source(name, text), data).program


def random_program(seed):
    """A seeded mix of a prior over a vector, a predictor that reads it, and a likelihood."""
    rng = np.random.default_rng(seed)
    size, rows = int(rng.integers(7, 12)), int(rng.integers(12, 20))
    prior = rng.choice([
        "v |= Normal(m, s);",
        "v |= StudentT(5, m, s);",
        f"v[0] |= Normal(m, 1); for (t = 1; t < {size}; t++) {{ v[t] |= Normal(0.7 * v[t - 1], s); }}",
    ])  # fmt: skip
    predictor = rng.choice(
        ["v[g] + b * x", "tanh(v[g]) * x + b", "softplus(v[g] - b) - x", "v[g] / (1 + s) + sin(x) * b"]
    )
    likelihood, y = [
        ("Data<vector<Real>> y; y |= Normal({}, 0.5 + s);", rng.normal(size=rows)),
        ("Data<vector<Int>> y; y |= Bernoulli(sigmoid({}));", rng.integers(0, 2, rows)),
        ("Data<vector<Int>> y; y |= Poisson(exp(({}) / 2));", rng.poisson(2, rows)),
        ("Data<vector<Real>> y; y |= Laplace({}, 1);", rng.normal(size=rows)),
    ][rng.integers(4)]
    text = f"""Data<vector<Int>> g; Data<vector<Real>> x; Param<vector<Real>> v({size}); Param<Real> m, s, b;
        m |= Normal(0, 1); s |= {rng.choice(["Gamma(4, 4)", "Uniform(0.3, 2)"])}; b |= Normal(0, 1);
        {prior} {likelihood.format(predictor)}"""
    return text, {"g": np.arange(rows) % size, "x": rng.normal(size=rows), "y": y}
