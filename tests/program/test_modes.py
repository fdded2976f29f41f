"""Posteriors with modes that chains would not find by themselves: right, or refused with the reason."""

import dataclasses
import functools
import json
import signal
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bayesgate import designs
from bayesgate.errors import UserError
from bayesgate.inference.sampling import Runner, Settings, sample
from bayesgate.program import running
from bayesgate.program.c.engine import Native
from bayesgate.program.frontend.source import Source
from bayesgate.program.golden import Golden
from bench.cortex import sensor
from bench.cortex.device import Device, Status
from bench.hard_programs import generate
from bench.references import Reference
from tests.programs import assert_right, compiled, posterior, shipped

FOLDER = Path(__file__).parent / "hard"
SQUARE = "Data<Real> y = 4; Param<Real> x; x |= Normal(0, 3); y |= Normal(x * x, 0.2);"


@functools.cache
def hard(name):
    data = json.loads(path.read_text()) if (path := FOLDER / f"{name}.json").exists() else {}
    right = json.loads((FOLDER / f"{name}.right.json").read_text())["posterior"]
    return compiled((FOLDER / f"{name}.ppl").read_text(), data), {
        k: (v["mean"], v["sd"]) for k, v in right.items()
    }


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ppl")))
def test_right_on_the_cpu(name):
    program, expected = hard(name)
    runner = Runner(Native(program.graph, threads=1), program)
    for seed in range(1 if name == "two-switchpoints" else 2):
        found = runner.sample(None, Settings(seed))
        assert not found.warnings
        assert_right(found, expected)


@pytest.mark.parametrize("seed", [8, 30, 1088, 2292])
def test_the_ends_of_a_bent_ridge_are_reached(seed):
    """Each ridge turns away from a straight proposal, or runs into a corner of the prior."""
    program, data = shipped("sensor-calibration"), sensor.readings(seed)
    found = sample(Native(program.graph, threads=1), program, data, Settings(seed))
    assert max(Reference("", {}, sensor.exact(**data)).errors_of(found.summaries)) < 0.06


def test_slow_chains_that_fall_short_of_a_bent_tail_go_on():
    """They agree on an sd that is 14% too small, which is within the error of a single pilot."""
    cpu = running.OnCpu(Source.read(designs.FOLDER / "sensor-calibration.ppl"))
    data = Device(shipped("sensor-calibration")).load(sensor.readings(203233))
    found = cpu.sample(data, Settings(203233), 1)
    assert max(Reference("", {}, sensor.exact(**data)).errors_of(found.summaries)) < 0.06


def test_a_chain_that_stalled_under_an_earlier_proposal_does_not_thin_rare_states_away():
    program, expected = hard("ranging-outlier")
    assert_right(sample(Native(program.graph, threads=1), program, None, Settings(2)), expected)


@pytest.mark.parametrize(
    "name", ["mirror-position", "robust-sensor", "prior-conflict", "narrow-component", None]
)
def test_right_in_firmware(name):
    program, expected = hard(name) if name else (compiled(SQUARE), {"x": (0, 2)})
    chip = Device(program)
    chip.load()
    for seed in range(4):
        assert chip.converge(seed) is Status.CONVERGED
        assert max(Reference("", {}, expected).errors(chip.moments())) < 0.1


def test_a_warm_start_in_firmware_notices_a_new_mode():
    chip = Device(hard("mirror-position")[0])
    chip.load({"ay": [50, 60, 40, 50], "r": np.hypot([31, 1, 29, 69], [12, 2, 22, 12])})
    assert chip.converge() is Status.CONVERGED and chip.moments()["y"][1] < 0.2
    chip.load()
    assert chip.converge(None) is Status.CONVERGED and chip.moments()["y"][1] == pytest.approx(11.95, rel=0.1)


def test_firmware_refuses_more_modes_than_it_can_hold():
    text = "Data<Real> y = 0.5; Param<Real> x; x |= Uniform(0, 40); y |= Normal(x - floor(x), 0.002);"
    assert Device(compiled(text)).converge() is Status.UNTRUSTED


def test_chains_that_agree_only_with_each_other_are_refused():
    """This engine's chains never leave the positive mode, and are otherwise faultless."""

    class OneSided(Golden):
        def run(self, *counts):
            batch = super().run(*counts)
            return dataclasses.replace(batch, values=np.abs(batch.values))

    program = compiled(SQUARE)
    with pytest.raises(UserError, match=r"found 2 modes(.|\n)*by an independent estimate"):
        sample(OneSided(program.graph), program, None, Settings(chains=8))


def test_a_far_mode_that_is_too_rare_to_weigh_is_refused():
    with pytest.raises(UserError, match="too rare"):
        posterior("Param<Real> x; x |= Mixture(1 - 1e-8, Normal(0, 1), 1e-8, Normal(20000, 1));")


def test_fixed_draws_give_the_quantiles_of_a_heavy_tail():
    found = posterior("Param<Real> a; a |= Cauchy(3, 2);", draws=1000).to_json()
    assert not found["converged"]
    for name, share in (("q5", 0.05), ("q25", 0.25), ("q50", 0.5), ("q97.5", 0.975)):
        assert stats.cauchy(3, 2).cdf(found["posterior"]["a"][name]) == pytest.approx(share, abs=0.01)


def test_run_gives_no_advice_to_build():
    with pytest.raises(UserError, match="Centre and scale") as caught:
        posterior("Param<Real> a; a |= Normal(1e12, 1e-3);")
    assert "Build" not in str(caught.value)


def test_an_interrupt_during_the_search_ends_the_run():
    def interrupt(*_):
        raise KeyboardInterrupt

    program = hard("ranging-outlier")[0]
    runner, before = Runner(Golden(program.graph), program), signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            runner.sample(None, Settings(draws=100))
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_constant_integer_beside_a_real_has_converged():
    text = "Param<Int> a; Param<Real> x; a |= DiscreteUniform(0, 3); observe(a * a == 4); x |= Normal(0, 1);"
    found = posterior(text)
    assert (found.summaries["a"].mean, found.warnings) == (2, ())


@pytest.mark.parametrize("seed", [100538, 100812], ids=["all", "some"])
def test_gradient_chains_that_settle_on_a_lesser_peak_are_not_believed(seed):
    program = generate(seed)
    found = running.run(program.source, program.data, Settings(seed), 1)
    assert max(program.errors_of(found.summaries)) < 0.1


def test_a_shelf_beside_the_peak_counts_though_it_has_no_peak_of_its_own():
    program = generate(202037)
    found = running.run(program.source, program.data, Settings(202037), 1)
    assert not found.warnings and max(program.errors_of(found.summaries)) < 0.1
