"""A stream of data through one runner."""

import numpy as np
import pytest
from scipy import stats

from bayesgate.inference.sampling import Runner, Settings
from bayesgate.inference.session import Session
from bayesgate.program.golden import Golden
from tests.program.test_modes import hard
from tests.programs import assert_right, compiled

MEAN = "Data<vector<Real>> y(8) in [-100, 100]; Param<Real> m; m |= Normal(0, 30); y |= Normal(m, 2);"
WARM = Settings(warm=True)


def streaming(program):
    session = Session(program)
    return Runner(Golden(program.graph), program, session), session.report


def test_it_holds_for_data_like_the_last_and_notices_a_jump():
    runner, report = streaming(compiled(MEAN))
    steps = []
    for y, holds in (
        ([3, 4, 5], False),
        ([4, 4, 6], True),
        ([-90, -91, -92], False),
        ([-90, -90, -90], True),
    ):
        found, precision = runner.sample({"y": y}, WARM), len(y) / 4 + 1 / 900
        assert_right(found, {"m": (sum(y) / 4 / precision, precision**-0.5)})
        assert report.warm == holds
        steps.append(found.steps)
    assert steps[1] < steps[0]


def test_it_notices_a_mode_that_appears_while_the_old_one_stays():
    runner, report = streaming(hard("mirror-position")[0])
    apart = {"ax": [0, 30, 60, 100], "ay": [50, 60, 40, 50], "r": np.hypot([31, 1, 29, 69], [12, 2, 22, 12])}
    assert runner.sample(apart, WARM).modes == 1
    found = runner.sample(None, WARM)
    assert (found.modes, report.warm) == (2, False) and found.summaries["y"].sd == pytest.approx(
        11.95, rel=0.1
    )


def test_without_it_a_seed_repeats_whatever_came_between():
    runner, _ = streaming(compiled(MEAN))
    first, _, again = (runner.sample({"y": y}).draws["m"] for y in ([1, 2], [50], [1, 2]))
    np.testing.assert_array_equal(first, again)


def test_it_notices_a_mode_that_grows_while_the_data_creep():
    """The anchors drift onto a line, by steps so small that each set of data is near the last."""
    runner, report = streaming(hard("mirror-position")[0])
    ax, warm = np.array([0, 30, 60, 100]), []
    for offset in 10 * 0.96 ** np.arange(0, 150, 1.0):
        ay = 50 + offset * np.array([0, 1, -1, 0])
        r = np.hypot(31 - ax, 62 - ay)
        found = runner.sample({"ax": ax, "ay": ay, "r": r}, Settings(ess=500, chains=8, warm=True))
        warm.append(report.warm)
        if (found.draws["y"] < 50).any():
            break
        # No answer may leave out a mirror image that holds a hundredth of the mass.
        assert _mirror_share(ax, ay, r) < 0.01
    assert any(warm) and not warm[-1] and found.modes == 2


def _mirror_share(ax, ay, r):
    x, y = np.meshgrid(np.linspace(25, 37, 121), np.linspace(30, 70, 401))
    logs = -0.5 * np.square((np.hypot(x[..., None] - ax, y[..., None] - ay) - r) / 0.1).sum(axis=-1)
    weights = np.exp(logs - logs.max())
    return weights[y < 50].sum() / weights.sum()


def test_the_proposal_follows_a_spread_that_changes_and_a_peak_that_nears_a_bound():
    text = "Data<vector<Real>> y(40) in [-9, 9]; Param<Real> m; m |= Uniform(0, 5); y |= Normal(m, 1);"
    runner, report = streaming(compiled(text))
    warm = []
    for level, count in zip(np.linspace(1.5, 0, 16), range(24, 40), strict=True):
        found = runner.sample({"y": np.full(count, level)}, WARM)
        exact = stats.truncnorm(-level * count**0.5, (5 - level) * count**0.5, level, count**-0.5)
        assert_right(found, {"m": (exact.mean(), exact.std())})
        warm.append(report.warm)
    assert sum(warm) >= 10
