"""Long runs of one folded core, built once from declared bounds, in Verilator."""

import functools

import numpy as np
import pytest

from bayesgate.host.sampler import core
from bayesgate.host.sampler.frames import Control, SamplerRegister
from bayesgate.inference.sampling import Settings, sample
from bayesgate.program.c.engine import Native
from bayesgate.protocol import Frames, Register
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import elaborate
from rtl.plan import Budget
from rtl.sampler.plan import plan
from rtl.sampler.selftest import self_test
from sim.soak import soak_sampler
from tests.programs import assert_right, compiled

SIGMA = "\N{GREEK SMALL LETTER SIGMA}"
# The second likelihood is not linear in its data, so it is folded over lanes.
TEXT = f"""Param<Real> {SIGMA}, module;
    Data<vector<Real>> y(300) in [-100, 100]; Data<vector<Real>> int(7) in [-9, 9];
    {SIGMA} |= Uniform(0.01, 50); module |= Normal(0, 3);
    y |= Normal(0, {SIGMA}); int |= Mixture(0.5, Normal(module, 1), 0.5, Uniform(-9, 9));"""

simulate = functools.partial(Simulation, patience=100_000)


@functools.cache
def built():
    program = compiled(TEXT)
    planned = plan("test", program, Budget(target_fps=2.5e7))
    assert (planned.fold.schedule.lanes, planned.fold.schedule.beats) == (2, 4)
    return program, elaborate(planned.core())


def data(rows, noise, location, seed=0):
    rng = np.random.default_rng(seed)
    return {"y": noise * rng.normal(size=rows), "int": location + np.linspace(-0.5, 0.5, 2 + rows % 6)}


@pytest.mark.parametrize(("rows", "noise", "location"), [(12, 20, -5), (100, 1, 0), (299, 0.05, 7)])
def test_right_on_data_that_it_has_not_seen(rows, noise, location):
    (program, circuit), given = built(), data(rows, noise, location)
    expected = {}
    sigma, module = np.geomspace(0.01, 50, 20_000), np.linspace(-20, 20, 20_000)
    near = np.exp(-0.5 * (given["int"][:, None] - module) ** 2) / np.sqrt(2 * np.pi)
    for name, x, log_weight in (
        (SIGMA, sigma, (1 - rows) * np.log(sigma) - (given["y"] ** 2).sum() / (2 * sigma**2)),
        ("module", module, np.log(near + 1 / 18).sum(axis=0) - module**2 / 18),
    ):
        weights = np.exp(log_weight - log_weight.max())
        mean = np.average(x, weights=weights)
        expected[name] = mean, np.sqrt(np.average((x - mean) ** 2, weights=weights))
    assert_right(sample(core.SamplerClient(simulate(circuit), program.graph), program, given), expected)


@pytest.mark.parametrize("chains", [1, 512])
def test_back_pressure_changes_no_draw(chains):
    (program, circuit), settings = built(), Settings(seed=2, chains=chains, draws=12, warmup=5)
    engines = (
        core.SamplerClient(simulate(circuit, idle=0.3, stall=0.95), program.graph),
        Native(program.graph),
    )
    first, second = (sample(engine, program, data(50, 2, 1), settings).draws for engine in engines)
    np.testing.assert_equal(first, second)


def test_sums_on_chip_are_exact():
    program, circuit = built()
    engines = core.SamplerClient(simulate(circuit), program.graph), Native(program.graph)
    for engine in engines:
        sample(engine, program, data(20, 30, -6), Settings(chains=16, draws=4))
    values = engines[1].run(7, 500, 1).values.reshape(-1, 2).astype(np.int64).astype(object)
    assert engines[0].sums(7, 500) == list(zip(values.sum(axis=0), (values**2).sum(axis=0), strict=True))


def test_moments_without_draws(tmp_path):
    (program, circuit), given = built(), data(60, 3, 1)
    program.save(tmp_path)
    moments = core.moments_on_core(simulate(circuit), tmp_path, 20_000, given)
    assert_right(sample(Native(program.graph), program, given), moments)


def test_a_step_takes_as_many_cycles_as_its_rows_need():
    program, circuit = built()
    link = simulate(circuit)
    engine = core.SamplerClient(link, program.graph)
    for rows, beats in ((12, 1), (13, 2), (17, 4)):
        sample(engine, program, data(rows, 1, 0), Settings(chains=128, draws=4))
        before = link.read(Register.CYCLES)
        engine.run(0, 100, 1)
        assert 0 < link.read(Register.CYCLES) - before - 128 * 100 * beats < 250


def test_runs_that_make_no_sense_are_refused():
    program, circuit = built()
    link, test = simulate(circuit), self_test(program)
    good = Frames(test["data"], test["last"])

    def refused(control=Control.RESTART):
        link.write(SamplerRegister.CONTROL, control)
        link.run(200)
        return link.read(SamplerRegister.REFUSED)

    assert refused()
    first = len(program.graph.tables)
    for tables in ({first: [1 << 16]}, {first: [-1]}, {first: [0] * 513}, {60_000: [0]}):
        link.exchange(good, 0)
        assert refused(Control(0)) and not refused() and not refused(Control(0))
        link.exchange(core.frame(tables), 0)
        assert refused()
    assert link.read(Register.BAD_FRAMES) == 4
    link.exchange(good, 0)
    for register, value in (
        (SamplerRegister.CHAINS, 513),
        (SamplerRegister.PERIOD, 0),
        (SamplerRegister.THIN, 0),
    ):
        link.write(register, value)
        assert refused()
        link.write(register, 1)


def test_stalls_bad_frames_and_resets_lose_and_repeat_nothing():
    report = soak_sampler(*built(), cycles=400_000)
    assert report.draws > 1000 and report.resets > 3 and report.bad_frames > 3
