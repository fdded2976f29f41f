"""Firmware: equal to the golden sampler, right on data that it has not seen, and honest about the rest."""

import functools

import numpy as np
import pytest

from bayesgate.inference.layout import GAIN_FRACTION, log_words
from bayesgate.inference.model import Target
from bayesgate.inference.sampling import sample
from bayesgate.program.c.engine import Native
from bayesgate.program.c.footprint import footprint
from bayesgate.program.golden import Golden
from bench.cortex import HAS_COMPILER, NO_COMPILER, Cortex, sensor
from bench.cortex.device import Device, Status
from bench.references import Reference, references
from tests.programs import RandomProgram, compiled, shipped

SWITCHED = """
Data<matrix<Real>> X; Data<vector<Real>> y; Param<vector<Real>> w(2); Param<Int> faulty, k;
w |= Normal(0, 2); faulty |= Bernoulli(0.3); k |= Poisson(400);
noise |= faulty ? 1.5 : 1.0;
y |= Normal(X * w, noise);
"""
SWITCHED_DATA = {"X": np.cos(np.arange(12.0)).reshape(6, 2), "y": [1, -2, 0.5, 2, 1, -1]}
RECURRENT = """
Data<Int> T; Data<vector<Real>> y(T); Param<Real> a, s;
a |= Uniform(-0.9, 0.9); s |= Gamma(2, 1); m[0] |= a;
for (t = 1; t < T; t++) m[t] |= a * m[t - 1] + 0.3 * y[t - 1];
y |= Normal(m, s);
"""
MEAN = (
    "Data<vector<Real>> y(8) in [-100, 100] = {1, 2}; Param<Real> m; m |= Normal(0, 30); y |= Normal(m, 2);"
)
OWN = {
    "switched": (SWITCHED, SWITCHED_DATA),
    "recurrent": (RECURRENT, {"y": np.sin(np.arange(70.0) ** 2)}),
    "mean": (MEAN, None),
}


@functools.cache
def device(name):
    if isinstance(name, int):
        return Device(compiled(RandomProgram(name).text, RandomProgram(name).data))
    return Device(compiled(*OWN[name]) if name in OWN else shipped(name))


def assert_right(found, expected):
    assert max(Reference("", {}, expected).errors(found.moments())) < 0.1, (found.moments(), expected)


def device_words(chip):
    """The device's proposal, as the host would load it. Its logs of slopes must be true."""
    layout, words = chip.program.layout, {}
    for j, axis in enumerate(layout.axes):
        shapes = layout.shapes if axis.shaped else 1
        knots = chip.words("get_knots").reshape(len(layout.axes), -1)[j]
        logs, widths = chip.words("get_log_widths").reshape(-1, 64)[j], np.diff(knots)
        if not j:
            rows = chip.firmware.source.partition("Axis AXIS[] = {")[2].split("},")[: len(layout.axes)]
            gained = np.array([int(row.split(",")[-2]) for row in rows])
            gains = chip.words("get_gains") if gained.any() else np.full(64, 1 << GAIN_FRACTION)
            words |= {"gains": np.tile(gains, shapes), "gained": np.repeat(gained[1:], shapes)}
        sizes = widths * (gains / 2**GAIN_FRACTION) ** (0 if j else gained.sum())
        assert np.ptp((logs - log_words(sizes))[widths > 0]) <= 8
        words |= {
            f"{name}_{j}": np.tile(each, shapes)
            for name, each in (("knots", knots[:-1]), ("widths", widths), ("log_widths", logs))
        }
        words[f"centre_{j}"] = np.full(shapes, chip.words("get_centres")[j])
        words[f"factor_{j}"] = np.repeat(
            chip.words("get_factor")[j * (j + 1) // 2 :][layout.columns(j)], shapes
        )
    first_cell = first_slot = 0
    for g, group in enumerate(layout.groups):
        cells = words[f"cells_{g}"] = chip.words("get_cells")[
            first_slot : (first_slot := first_slot + (1 << group.slot_bits))
        ]
        logs = words[f"log_rarity_{g}"] = chip.words("get_log_rarity")[
            first_cell : (first_cell := first_cell + len(group.cells))
        ]
        assert np.ptp(logs - log_words(1 / np.bincount(cells))) <= 8
    return words | {
        table.name: np.zeros(table.length, np.int64)
        for table in chip.program.graph.tables
        if "region" in table.name
    }


def assert_golden(chip, data):
    """The reduced data must be the host's, and then the draws golden."""
    program, constants = chip.program, Target(chip.program.model, data).constants
    reduced = {
        table.name: np.rint(constants[table.source].ravel() * 2.0**table.fraction).astype(np.int64)
        for table in program.graph.tables
        if table.source is not None
    }
    for name, expected in reduced.items():
        np.testing.assert_array_equal(chip.words(f"get_{name}")[: len(expected)], expected)

    chain, *moves = chip.words("restart")
    golden = Golden(program.graph)
    golden.load(reduced | device_words(chip))
    dimensions = program.graph.dimensions
    golden.start(np.full((chain + 1, dimensions), 0x8000), np.reshape(moves, (-1, dimensions)), 7)
    np.testing.assert_array_equal(chip.trace(150), golden.run(0, 150, 1).values[chain])


@pytest.mark.parametrize("name", ["switched", "recurrent", "electric-power", "iq-stan", "sve", *range(5)])
def test_a_chain_is_the_golden_samplers(name):
    chip = device(name)
    data = chip.load()
    assert chip.converge(7, ess=200, most=120_000) in (Status.CONVERGED, Status.NOT_YET)
    assert_golden(chip, data)


@pytest.mark.parametrize("name", ["altimeter", "electric-power", "iq-stan", "sve", "true-skill"])
def test_benchmarks_are_right(name, shared):
    (reference,), chip = (each for each in references("statheros") if each.name == name), device(name)
    chip.load()
    for seed in range(5):
        assert chip.converge(seed) is Status.CONVERGED
        assert_right(chip, reference.moments)


def test_switches_counts_and_derived_values_are_right():
    X, y = SWITCHED_DATA["X"], np.array(SWITCHED_DATA["y"])
    covariances = [4 * X @ X.T + noise**2 * np.eye(6) for noise in (1, 1.5)]
    odds = np.array([np.exp(-y @ np.linalg.solve(c, y) / 2) / np.sqrt(np.linalg.det(c)) for c in covariances])
    p = 0.3 * odds[1] / (odds @ [0.7, 0.3])
    chip, sd = device("switched"), np.sqrt(p * (1 - p))
    chip.load()
    assert chip.converge() is Status.CONVERGED
    assert_right(chip, {"faulty": (p, sd), "noise": (1 + p / 2, sd / 2), "k": (400, 20)})


@pytest.mark.skipif(not HAS_COMPILER, reason=NO_COMPILER)
def test_one_cortex_m3_binary_is_golden_and_right_on_unseen_data_in_under_6_kb():
    chip = Device(shipped("sensor-calibration"), Cortex)
    chip.machine.grain = 50_000
    for seed, count in ((1, 32), (2, 17), (3, 9)):
        data = chip.load(sensor.readings(seed, count))
        assert chip.converge(7, ess=1500) is Status.CONVERGED
        assert_right(chip, sensor.exact(**data))
    sizes = footprint(chip.firmware, "model")
    assert sizes["sampler_bytes"] + sizes["data_bytes"] == chip.machine.call("static_bytes")
    assert chip.machine.stack <= sizes["stack_bytes"] + 16
    assert chip.machine.call("static_bytes") + sizes["stack_bytes"] <= 6 * 1024
    assert_golden(chip, data)


@pytest.mark.skipif(not HAS_COMPILER, reason=NO_COMPILER)
def test_the_emulator_counts_instructions():
    loop = "1: subs %0, #1; ite ne; movne r1, r1; moveq r1, r1; bne 1b"
    cortex = Cortex({"main.c": f'void spin(int n) {{ __asm__ volatile("{loop}" : "+r"(n)); }}'})
    cortex.call("spin", 100_000)
    assert 400_000 <= cortex.instructions <= 502_000


def test_a_thin_bent_tail_is_not_left_out():
    """With these six readings, a thousandth of the mass holds a fifth of the knee's variance."""
    chip = device("sensor-calibration")
    expected = sensor.exact(**chip.load(sensor.readings(60, 6)))
    for seed in range(4):
        if chip.converge(seed, most=1_000_000) is Status.CONVERGED:
            assert_right(chip, expected)
    found = sample(Native(chip.program.graph), chip.program, sensor.readings(60, 6))
    assert max(Reference("", {}, expected).errors_of(found.summaries)) < 0.1


def test_a_slow_chain_on_a_ridge_does_not_stop_before_it_has_met_the_far_end():
    chip = device("sensor-calibration")
    expected = sensor.exact(**chip.load(sensor.readings(203870)))
    assert chip.converge(203870, most=20_000_000) is Status.CONVERGED
    assert max(Reference("", {}, expected).errors(chip.moments())) < 0.07
    # This one's sd is still 14% short after 290,000 steps.
    chip.load(sensor.readings(203235))
    assert chip.converge(203235, most=500_000) is Status.NOT_YET


@pytest.mark.parametrize("seed", [176, 527, 570, 791, 1141])
def test_the_ends_of_a_bent_ridge_are_reached(seed):
    """Each ridge turns away from a straight proposal, or runs into a corner of the prior."""
    chip = device("sensor-calibration")
    expected = sensor.exact(**chip.load(sensor.readings(seed)))
    assert chip.converge(seed) is Status.CONVERGED
    assert max(Reference("", {}, expected).errors(chip.moments())) < 0.06


def test_a_posterior_with_no_variance_is_not_trusted():
    assert Device(compiled("Param<Real> a; a |= Cauchy(0, 1);")).converge() is Status.UNTRUSTED


def mean_posterior(y):
    precision = len(y) / 4 + 1 / 900
    return {"m": (sum(y) / 4 / precision, precision**-0.5)}


def steps_of_warm_up(chip, *start):
    chip.machine.call(*start)
    steps = 0
    while not chip.machine.call("is_sampling"):
        steps += 1
        assert chip.machine.call("step", 1) == Status.NOT_YET
    return steps


def test_a_warm_start_is_quicker_where_it_can_be_and_right_where_it_cannot():
    chip = device("mean")
    chip.load({"y": [3, 4, 5, 6]})
    cold = steps_of_warm_up(chip, "start", 0, 4000)
    chip.load({"y": [3, 4, 5, 6, 4.4]})
    assert steps_of_warm_up(chip, "update") < cold / 2
    for y in ([3, 4, 5, 6, 4.4], [-90] * 8, [-88], [-87] * 8, [99, 100]):
        chip.load({"y": y})
        assert chip.converge(None) is Status.CONVERGED
        assert_right(chip, mean_posterior(y))


def test_steps_may_be_taken_in_any_portions():
    chip, results = device("mean"), []
    chip.load()
    for portions in ([9000], [1, 0, 7, 992] * 9):
        chip.machine.call("start", 3, 4000)
        for steps in portions:
            chip.machine.call("step", steps)
        results.append(chip.moments())
    assert results[0] == results[1]


@pytest.mark.parametrize("y", [[1, 100.01], [-101], [1.0] * 9, []])
def test_data_out_of_bounds_give_no_result_and_do_no_harm(y):
    chip = device("mean")
    chip.load({"y": y})
    assert chip.converge() is Status.DATA_OUT_OF_BOUNDS
    assert set(chip.words("summarise")) == {np.iinfo(np.int64).min}
    chip.load({"y": [5]})
    assert chip.converge(None) is Status.CONVERGED
    assert_right(chip, mean_posterior([5]))


def test_data_that_the_program_rules_out_are_out_of_bounds():
    for name, data in (("altimeter", {"S_S": 3}), ("sensor-calibration", {"dose": [1, 2], "volts": [1]})):
        device(name).load(data)
        assert device(name).converge() is Status.DATA_OUT_OF_BOUNDS


def test_data_that_the_formats_do_not_suit_are_never_called_converged():
    text = "Data<Real> y = 1, s = 1; Param<Real> m; m |= Flat(); y |= Cauchy(m, s); observe(abs(m) < 9);"
    chip = Device(compiled(text))
    chip.load({"s": 2e-5})
    assert chip.converge() is Status.FORMAT_TOO_COARSE

    chip = Device(compiled("Data<Real> y = 1; Param<Real> m; m |= Flat(); y |= Normal(log(m) / 4, 0.01);"))
    chip.load({"y": 1.05})
    assert chip.converge() is Status.CONVERGED
    chip.load({"y": 7})
    assert chip.converge() is Status.FORMAT_TOO_COARSE


def test_a_value_that_never_moved_has_converged_only_if_it_cannot_move():
    coins = "Param<Int> a, b; a |= Bernoulli({}); b |= Bernoulli(0.5);"
    for p, status in (("1e-9", Status.NOT_YET), ("0", Status.CONVERGED)):
        assert Device(compiled(coins.format(p))).converge(most=50_000) is status


def test_a_warm_start_follows_a_peak_and_searches_again_when_the_data_change():
    text = "Data<vector<Real>> x(8) in [0, 4], y(8) in [-40, 40]; Data<Real> w in [0, 1]; Param<Real> a;"
    chip = Device(compiled(text + "a |= Normal(1, 3); y |= Normal(w * a * a + a * x, 0.5);"))
    grid, steps = np.linspace(-8, 8, 8001), []
    for w, a in ((0, 2.0), (0, 2.03), (1, 2.03)):
        x = (1 - w) * np.linspace(0, 4, 8)
        y = w * a * a + a * x
        chip.load({"x": x, "y": y, "w": w})
        steps.append(steps_of_warm_up(chip, *(("update",) if steps else ("start", 0, 4000))))
        assert Status(chip.machine.call("finish", 10_000)) is Status.CONVERGED
        logs = (
            -2 * np.square(y - (w * grid**2)[:, None] - np.outer(grid, x)).sum(axis=1) - (grid - 1) ** 2 / 18
        )
        weights = np.exp(logs - logs.max())
        mean = np.average(grid, weights=weights)
        assert_right(chip, {"a": (mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5)})
    assert 2 * steps[1] < steps[0] < steps[2]
