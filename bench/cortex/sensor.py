"""Made-up readings for the program sensor-calibration, and their posterior by quadrature."""

import numpy as np

_NAMES, _NOISE = ("offset", "gain", "knee"), 0.02
_LOW, _HIGH = np.array([0, 0.2, 5]), np.array([1, 4, 100])


def readings(seed: int, count: int | None = None) -> dict[str, np.ndarray]:
    """Of a sensor whose constants are drawn from the prior. Without a count, the seed picks 4 to 32."""
    rng, count = np.random.default_rng(seed), 4 + seed % 29 if count is None else count
    (offset, gain, knee), dose = rng.uniform(_LOW, _HIGH), rng.uniform(0, 100, count)
    return {"dose": dose, "volts": offset + gain * (1 - np.exp(-dose / knee)) + rng.normal(0, _NOISE, count)}


def exact(dose: np.ndarray, volts: np.ndarray) -> dict[str, tuple[float, float]]:
    """Each mean and sd, on a grid that closes in on the posterior."""
    low, high = _LOW, _HIGH
    for points, depth in ((60, 200), (60, 30), (100, 0)):
        step = (high - low) / points
        grid = offset, gain, knee = np.ix_(*(low[k] + step[k] * (np.arange(points) + 0.5) for k in range(3)))
        curve = 1 - np.exp(-dose / knee[..., None])
        squares = (
            len(dose) * offset**2 + gain**2 * (curve**2).sum(axis=-1) + 2 * offset * gain * curve.sum(axis=-1)
        )
        logs = (2 * offset * volts.sum() + 2 * gain * (curve @ volts) - squares) / (2 * _NOISE**2)
        kept = np.argwhere(logs >= logs.max() - depth)
        low, high = (
            np.maximum(low, low + (kept.min(axis=0) - 2) * step),
            np.minimum(high, low + (kept.max(axis=0) + 3) * step),
        )
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    means = [float((weights * axis).sum()) for axis in grid]
    sds = [
        float(np.sqrt((weights * (axis - mean) ** 2).sum())) for axis, mean in zip(grid, means, strict=True)
    ]
    return dict(zip(_NAMES, zip(means, sds, strict=True), strict=True))
