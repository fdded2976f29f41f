"""Seeded random programs, whose gradient kernel gives the same words in NumPy, in C and in a core."""

import numpy as np
import pytest

from bayesgate.host.sampler.sweeps import SweepClient
from bayesgate.inference.hamiltonian import RECORDED
from bayesgate.inference.hamiltonian_sampling import HamiltonianRunner
from bayesgate.inference.sampling import Settings
from bayesgate.program.c.sweeps import NativeSweeps
from bayesgate.program.frontend.source import Source
from bayesgate.program.golden_sweeps import GoldenSweeps
from bayesgate.program.hamiltonian import compile_hamiltonian
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import elaborate
from rtl.plan import Budget
from rtl.sweeps.plan import plan
from tests.gradient_programs import compiled, random_program
from tests.program.hamiltonian.test_kernel import started


def on_core(program):
    core = plan("random", program, Budget(target_fps=20_000)).core()
    return SweepClient(Simulation(elaborate(core)), program.kernel)


def check_back_ends(seed):
    text, data = random_program(seed)
    program = compile_hamiltonian(Source("random", text), data).program
    client = on_core(program)
    golden, *others = (
        started(engine, program, client.chains).run(3, 2, len(RECORDED))
        for engine in (GoldenSweeps(program.kernel), NativeSweeps(program.kernel), client)
    )
    for found in others:
        np.testing.assert_equal(found, golden)
    assert (golden[0][0] != golden[0][-1]).any()


@pytest.mark.parametrize("seed", range(2))
def test_all_three_agree(seed):
    check_back_ends(seed)


def test_a_core_moves_an_integer_as_the_cpu_does():
    program = compiled("switched")
    client = on_core(program)
    settings = Settings(chains=client.chains, draws=60)
    cpu, core = (
        HamiltonianRunner(e, program).sample(None, settings) for e in (NativeSweeps(program.kernel), client)
    )
    np.testing.assert_equal(core.draws, cpu.draws)
    assert core.draws["k"].dtype == np.int64 and len(np.unique(core.draws["k"])) > 1
