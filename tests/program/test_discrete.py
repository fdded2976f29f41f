"""Bayesian networks, and programs of many small integers, from their files to their draws."""

import json
import re

import numpy as np
import pytest
from scipy import stats

import bayesgate
from bayesgate.cli import kinds
from bayesgate.cli.options import Job
from bayesgate.data.bif import read_bif
from bayesgate.errors import UserError
from bayesgate.host.sampler import core
from bayesgate.inference import compiled
from bayesgate.inference.sampling import Settings
from bayesgate.program.c.engine import Native
from bayesgate.program.discrete import compile_integers, compile_network
from bayesgate.program.frontend.source import Source
from bayesgate.program.golden import Golden
from bench.references import SHARED
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import elaborate
from rtl.plan import Budget
from rtl.sampler.plan import plan
from tests.bayesian_networks import PUMP, joint, random_network

TORN = 0.01 * 0.95 / (0.01 * 0.95 + 0.09 * 0.4)
CHAIN = """Data<Real> y; Param<vector<Int>> s(30);
    s[0] |= DiscreteUniform(-1, 1);
    for (t = 1; t < 30; t++)
        s[t] |= Mixture(0.97, DiscreteUniform(s[t - 1], s[t - 1]), 0.03, DiscreteUniform(-1, 1));
    y |= Normal(s, 0.8); observe(s[3] != s[4]); total |= sum(s);"""


@pytest.fixture
def pump(tmp_path):
    (tmp_path / "pump.bif").write_text(PUMP)
    return tmp_path / "pump.bif"


@pytest.mark.parametrize("seed", range(6))
def test_draws_follow_the_whole_joint_distribution(seed):
    network = random_network(seed, 6)
    seen = int(joint(network).sum(axis=(0, 1, 2, 3, 4)).argmax())
    program, expected = compile_network("test", network), joint(network, {5: seen})
    draws = program.sample(Golden(program.graph), {"v5": seen}, Settings(seed=seed, ess=30_000)).draws
    cells = np.ravel_multi_index([each.ravel() for each in draws.values()], expected.shape)
    counts, expected = np.bincount(cells, minlength=expected.size), expected.ravel() * len(cells)
    assert not counts[expected == 0].any()
    assert (
        np.minimum(stats.poisson.cdf(counts, expected), stats.poisson.sf(counts - 1, expected)).min() > 1e-5
    )


def test_variables_that_share_a_coordinate_are_still_right():
    network = random_network(3, 60)
    program = compile_network("test", network)
    assert program.graph.dimensions < 40
    found = program.sample(Golden(program.graph), None, Settings(ess=20_000))
    for name, summary in found.summaries.items():
        assert abs(found.draws[name].mean() - summary.mean) <= 4.5 * summary.sd / 20_000**0.5 + 1e-4


def test_an_engine_that_draws_wrongly_is_caught(pump):
    class Stale(Golden):
        def load(self, words):
            super().load(program.words(program.solve())[0])

    program = compile_network("pump", read_bif(pump))
    with pytest.raises(UserError, match="do not have its exact probabilities"):
        program.sample(Stale(program.graph), {"Flow": "<5"})


def test_c_and_a_core_give_the_golden_draws_for_any_evidence(pump, tmp_path):
    planned = plan("pump", compile_network("pump", read_bif(pump)), Budget())
    planned.save(tmp_path)
    link, program = Simulation(elaborate(planned.core())), compiled.load(tmp_path)
    native, settings = Native(program.graph), Settings(chains=24, draws=50)
    for evidence in (None, {"Puddle": "wet/oily"}, {"Flow": "<5", "Power": "yes"}):
        expected = program.sample(Golden(program.graph), evidence, settings).draws
        np.testing.assert_equal(core.sample_on_core(link, tmp_path, evidence, settings).draws, expected)
        np.testing.assert_equal(program.sample(native, evidence, settings).draws, expected)
    values = native.run(0, 300, 1).values.reshape(-1, 4).astype(np.int64)
    engine = core.SamplerClient(link, program.graph)
    program.sample(engine, evidence, settings)
    assert engine.sums(0, 300) == list(zip(values.sum(axis=0), (values**2).sum(axis=0), strict=True))


def test_the_commands_report_states_by_name(pump, tmp_path, capsys):
    (tmp_path / "seen.csv").write_text("Puddle\nwet/oily\n")
    request = kinds.Request.of(pump, Job(tmp_path / "seen.csv", tmp_path / "draws.nc"))
    seal = request.call("run")["posterior"]["Seal"]
    assert seal["probabilities"] == pytest.approx({"good": 0, "worn": 1 - TORN, "torn": TORN})
    assert seal["ess"] >= 4000 and re.search(r"torn\s+0.2088", "".join(capsys.readouterr()))
    assert request.call("inspect")["elimination"]["largest_bucket"] == 12


def test_from_python(pump):
    sampler = bayesgate.Sampler(pump, {"Puddle": "wet/oily"})
    posterior = sampler.sample()
    assert posterior["Seal"].attrs["states"] == ["good", "worn", "torn"]
    assert float(posterior["Power"].std()) == pytest.approx(0.0099**0.5, rel=0.06)
    assert sampler.probability(posterior, "Seal == 2 && Flow == 1") == pytest.approx(TORN * 0.099, rel=0.15)
    assert sampler.probabilities({})["Seal"]["torn"] == pytest.approx(0.01)
    with pytest.raises(UserError, match="is possible with this evidence"):
        sampler.probabilities({"Seal": "good", "Puddle": "wet/oily"})


def test_a_program_of_many_integers_is_eliminated(tmp_path):
    y = np.random.default_rng(0).normal(np.repeat([-1, 1, 0], 10), 0.8)
    compile_integers(Source("chain.ppl", CHAIN), {"y": np.zeros(30)}).save(tmp_path)
    program = compiled.load(tmp_path)
    found = program.sample(Golden(program.graph), {"y": y})
    seen, steps = stats.norm.pdf(y[:, None], [-1, 0, 1], 0.8), [0.97 * np.eye(3) + 0.01 for _ in range(29)]
    np.fill_diagonal(steps[3], 0)
    forward, backward = [seen[0]], [np.ones(3)]
    for t in range(29):
        forward.append(forward[-1] @ steps[t] * seen[t + 1])
        backward.insert(0, steps[28 - t] @ (seen[29 - t] * backward[0]))
    means = np.multiply(forward, backward) @ [-1, 0, 1] / forward[-1].sum()
    np.testing.assert_allclose([found.summaries[f"s[{t}]"].mean for t in range(30)], means, atol=1e-9)
    assert found.summaries["total"].mean == pytest.approx(means.sum(), abs=0.1 * found.summaries["total"].sd)


@pytest.mark.parametrize(
    "change",
    [
        ("s(30)", "s(30), k; Param<Real> x; k |= Poisson(1); x |= Flat()"),
        ("total |=", "target += -abs(sum(s)); total |="),
    ],
)
def test_other_programs_are_left_to_the_general_sampler(change):
    assert compile_integers(Source("chain.ppl", CHAIN.replace(*change)), {"y": np.zeros(30)}) is None


@pytest.mark.skipif(not SHARED.is_dir(), reason="The shared posteriors are absent")
@pytest.mark.parametrize("name", ["child", "alarm", "win95pts"])
def test_the_reference_networks(name):
    path = SHARED / "discrete" / f"{name}.bif"
    evidence = dict(re.findall(r"Data<Int> (\w+) = (\d+)", path.with_suffix(".ppl").read_text()))
    program = compile_network(name, read_bif(path), evidence)
    found = program.sample(Golden(program.graph)).summaries
    for variable, right in json.loads(path.with_suffix(".right.json").read_text())["posterior"].items():
        assert (found[variable].mean, found[variable].sd) == pytest.approx(
            (right["mean"], right["sd"]), rel=1e-5
        )
    assert plan(name, program, Budget()).fold.cost.lut < 42_000
