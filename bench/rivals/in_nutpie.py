"""One chain of nutpie's NUTS on PyMC and Numba, in an environment of its own. Request and reply are JSON."""

import json
import sys
import time

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt


def regression(x, y, sigma):
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * x, sigma, observed=y)


def earnings(height, log_earn, **_):
    regression(height, log_earn, pm.HalfFlat("sigma"))


def kidiq(mom_iq, kid_score, **_):
    regression(mom_iq, kid_score, pm.HalfCauchy("sigma", 2.5))


def mesquite(log_volume, log_weight, **_):
    regression(log_volume, log_weight, pm.HalfFlat("sigma"))


def eight_schools(y, sigma, **_):
    scores = pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=len(y))
    pm.Normal("y", pm.Deterministic("theta", pm.Normal("mu", 0, 5) + scores), sigma, observed=y)


def recurrence(first, gain, inputs):
    rest, _ = pytensor.scan(lambda new, last, gain: new + gain * last, [inputs], [first], [gain])
    return pt.concatenate([first[None], rest])


def arma(y, **_):
    mu, phi, theta = (pm.Normal(name, 0, sd) for name, sd in (("mu", 10), ("phi", 2), ("theta", 2)))
    nu = recurrence(mu + phi * mu, -theta, mu + (phi + theta) * y[:-1])
    pm.Normal("y", nu, pm.HalfCauchy("sigma", 2.5), observed=y)


def garch(y, sigma1, **_):
    mu, alpha0, shares = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Dirichlet("shares", np.ones(3))
    alpha1, beta1 = pm.Deterministic("alpha1", shares[0]), pm.Deterministic("beta1", shares[1])
    variance = recurrence(pt.constant(sigma1**2.0, dtype=float), beta1, alpha0 + alpha1 * (y[:-1] - mu) ** 2)
    pm.Normal("y", mu, pt.sqrt(variance), observed=y)


def low_dim_gauss_mix(y, **_):
    ordered = pm.distributions.transforms.ordered
    mu, theta = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=[-1, 1]), pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, pm.HalfNormal("sigma", 2, shape=2), observed=y)


def diamonds(Xc, Y, **_):
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + Xc @ pm.Normal("b", shape=24)
    pm.Normal("Y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=Y)


def horseshoe(X, y):
    scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("lam", 1, shape=10)
    w = pm.Deterministic("w", scales * pm.Normal("z", shape=10))
    pm.Normal("y", X @ w, pm.HalfNormal("sg", 2), observed=y)


def item_response(i, j, y):
    th, a, b = pm.Normal("th", shape=100), pm.LogNormal("a", 0, 0.5, shape=20), pm.Normal("b", 0, 2, shape=20)
    pm.Bernoulli("y", logit_p=a[i] * (th[j] - b[i]), observed=y)


def local_level(y):
    x = pm.Flat("x", shape=len(y))
    pm.Potential("walk", -0.5 * ((x[0] / 10) ** 2 + pt.square(pt.diff(x) / 0.3).sum()))
    pm.Normal("y", x, 1, observed=y)


def logistic_25(X, y):
    pm.Bernoulli("y", logit_p=X @ pm.Normal("w", shape=25), observed=y)


def radon(c, x, y):
    a = pm.Deterministic("a", pm.Normal("mu", 0, 10) + pm.HalfNormal("sa") * pm.Normal("z", shape=85))
    pm.Normal("y", a[c] + pm.Normal("b", 0, 10) * x, pm.HalfNormal("sy"), observed=y)


def seeds(n, N, x1, x2):
    b = pm.Deterministic("b", pm.HalfCauchy("sg", 1) * pm.Normal("z", shape=21))
    design = np.column_stack([np.ones(21), x1, x2, x1 * x2])
    pm.Binomial("n", N, logit_p=design @ pm.Normal("a", 0, 10, shape=4) + b, observed=n)


def volatility(y):
    shocks = pm.HalfNormal("sg") * pm.Normal("z", shape=len(y))
    h = pm.Deterministic("h", pm.Normal("mu", 0, 5) + recurrence(shocks[0], pm.Uniform("phi"), shocks[1:]))
    pm.Normal("y", 0, pt.exp(h / 2), observed=y)


def chains(name, data, warmup, draws, metrics, most_seconds):
    """It does not time its two phases, so they share the time by their gradients."""
    began = time.process_time()
    with pm.Model() as model:
        globals()[name.replace("-", "_")](**{key: np.asarray(value) for key, value in data.items()})
    compiled, options = nutpie.compile_pymc_model(model), {"chains": 1, "seed": 1, "progress_bar": False}
    nutpie.sample(compiled, draws=1, tune=20, **options)  # Numba leaves some compiling to the first call.
    compiling = time.process_time() - began
    for metric in metrics:
        options["low_rank_modified_mass_matrix"], began = metric == "low rank", time.process_time()
        run = nutpie.sample(compiled, draws=draws, tune=warmup, blocking=False, **options)
        try:
            run._sampler.wait(most_seconds)  # `run.wait` would add the time that it takes to build the trace.
        except TimeoutError:
            run.cancel()
            continue
        seconds, trace = time.process_time() - began, run.wait()
        steps = [float(part.n_steps.sum()) for part in (trace.warmup_sample_stats, trace.sample_stats)]
        values = {key: trace.posterior[key].values[0].tolist() for key in trace.posterior.data_vars}
        yield metric, [compiling, *(seconds * each / sum(steps) for each in steps)], values


if __name__ == "__main__":
    print(json.dumps(list(chains(**json.load(sys.stdin)))))
