"""One chain of NumPyro's NUTS, in an environment of its own. The request and the reply are JSON."""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as laws
from numpyro import sample
from numpyro.distributions import constraints


def flat(name, support=constraints.real, shape=()):
    return sample(name, laws.ImproperUniform(support, (), shape))


def regression(x, y, sigma):
    beta = flat("beta", constraints.real_vector, (2,))
    sample("y", laws.Normal(beta[0] + beta[1] * x, sigma), obs=y)


def earnings(height, log_earn, **_):
    regression(height, log_earn, flat("sigma", constraints.positive))


def kidiq(mom_iq, kid_score, **_):
    regression(mom_iq, kid_score, sample("sigma", laws.HalfCauchy(2.5)))


def mesquite(log_volume, log_weight, **_):
    regression(log_volume, log_weight, flat("sigma", constraints.positive))


def eight_schools(y, sigma, **_):
    mu, tau = sample("mu", laws.Normal(0, 5)), sample("tau", laws.HalfCauchy(5))
    theta = numpyro.deterministic("theta", mu + tau * sample("z", laws.Normal().expand(y.shape)))
    sample("y", laws.Normal(theta, sigma), obs=y)


def recurrence(first, gain, inputs):
    rest = jax.lax.scan(lambda last, new: (new + gain * last,) * 2, first, inputs)[1]
    return jnp.concatenate([first[None], rest])


def arma(y, **_):
    mu, phi, theta = (sample(name, laws.Normal(0, sd)) for name, sd in (("mu", 10), ("phi", 2), ("theta", 2)))
    nu = recurrence(mu + phi * mu, -theta, mu + (phi + theta) * y[:-1])
    sample("y", laws.Normal(nu, sample("sigma", laws.HalfCauchy(2.5))), obs=y)


def garch(y, sigma1, **_):
    mu, alpha0 = flat("mu"), flat("alpha0", constraints.positive)
    shares = sample("shares", laws.Dirichlet(jnp.ones(3)))
    alpha1, beta1 = numpyro.deterministic("alpha1", shares[0]), numpyro.deterministic("beta1", shares[1])
    variance = recurrence(sigma1**2, beta1, alpha0 + alpha1 * (y[:-1] - mu) ** 2)
    sample("y", laws.Normal(mu, jnp.sqrt(variance)), obs=y)


def low_dim_gauss_mix(y, **_):
    mu, theta = flat("mu", constraints.ordered_vector, (2,)), sample("theta", laws.Beta(5, 5))
    sigma = sample("sigma", laws.HalfNormal(2).expand([2]))
    first, second = (laws.Normal(mu[k], sigma[k]).log_prob(y) for k in (0, 1))
    mixed = jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second)
    numpyro.factor("y", mixed.sum() + laws.Normal(0, 2).log_prob(mu).sum())


def diamonds(Xc, Y, **_):
    b, intercept = sample("b", laws.Normal().expand([24])), sample("Intercept", laws.StudentT(3, 8, 10))
    sigma = sample("sigma", laws.FoldedDistribution(laws.StudentT(3, 0, 10)))
    sample("Y", laws.Normal(intercept + Xc @ b, sigma), obs=Y)


def horseshoe(X, y):
    scales = sample("tau", laws.HalfCauchy()) * sample("lam", laws.HalfCauchy().expand([10]))
    w = numpyro.deterministic("w", scales * sample("z", laws.Normal().expand([10])))
    sample("y", laws.Normal(X @ w, sample("sg", laws.HalfNormal(2))), obs=y)


def item_response(i, j, y):
    i, j, th = i.astype(int), j.astype(int), sample("th", laws.Normal().expand([100]))
    a, b = sample("a", laws.LogNormal(0, 0.5).expand([20])), sample("b", laws.Normal(0, 2).expand([20]))
    sample("y", laws.Bernoulli(logits=a[i] * (th[j] - b[i])), obs=y)


def local_level(y):
    x = flat("x", constraints.real_vector, y.shape)
    numpyro.factor("walk", -0.5 * ((x[0] / 10) ** 2 + jnp.square(jnp.diff(x) / 0.3).sum()))
    sample("y", laws.Normal(x, 1), obs=y)


def logistic_25(X, y):
    sample("y", laws.Bernoulli(logits=X @ sample("w", laws.Normal().expand([25]))), obs=y)


def radon(c, x, y):
    mu, b = sample("mu", laws.Normal(0, 10)), sample("b", laws.Normal(0, 10))
    sa, sy = sample("sa", laws.HalfNormal()), sample("sy", laws.HalfNormal())
    a = numpyro.deterministic("a", mu + sa * sample("z", laws.Normal().expand([85])))
    sample("y", laws.Normal(a[c.astype(int)] + b * x, sy), obs=y)


def seeds(n, N, x1, x2):
    a, sg = sample("a", laws.Normal(0, 10).expand([4])), sample("sg", laws.HalfCauchy())
    b = numpyro.deterministic("b", sg * sample("z", laws.Normal().expand([21])))
    sample("n", laws.Binomial(N, logits=a[0] + a[1] * x1 + a[2] * x2 + a[3] * x1 * x2 + b), obs=n)


def volatility(y):
    mu, phi = sample("mu", laws.Normal(0, 5)), sample("phi", laws.Uniform())
    shocks = sample("sg", laws.HalfNormal()) * sample("z", laws.Normal().expand(y.shape))
    h = numpyro.deterministic("h", mu + recurrence(shocks[0], phi, shocks[1:]))
    sample("y", laws.Normal(0, jnp.exp(h / 2)), obs=y)


def chain(name, data, warmup, draws, metric):
    """The whole loop is compiled ahead, so that neither phase pays for tracing or for Python."""
    data = {key: jnp.asarray(value, float) for key, value in data.items()}
    kernel = numpyro.infer.NUTS(globals()[name.replace("-", "_")], dense_mass=metric == "dense")

    def step(state, _):
        state = kernel.sample(state, (), data)
        return state, state.z

    times = [time.process_time()]
    state = kernel.init(jax.random.PRNGKey(1), warmup, None, (), data)
    advance = jax.jit(lambda state: jax.lax.scan(step, state, length=warmup)).lower(state).compile()
    parts = []
    for number in range(1 + draws // warmup):
        if number < 2:
            times.append(time.process_time())
        state, part = jax.block_until_ready(advance(state))
        parts.append(part)
    times.append(time.process_time())

    free = jax.tree.map(lambda *each: np.concatenate(each), *parts[1:])
    values = jax.jit(jax.vmap(kernel.postprocess_fn((), data)))(free)
    return metric, np.diff(times).tolist(), {key: each.tolist() for key, each in values.items()}


if __name__ == "__main__":
    numpyro.enable_x64()
    print(json.dumps([chain(**json.load(sys.stdin))]))
