"""A program's core in the simulator, as the engine of `bayesgate.Sampler`."""

from collections.abc import Mapping
from typing import Any

from bayesgate.host.sampler.core import SamplerClient, client
from bayesgate.host.sampler.sweeps import SweepClient
from bayesgate.inference.compiled import Compiled
from bayesgate.program.frontend.source import Source
from bayesgate.program.kernels import compile_for_core
from rtl.design import plan_sampler
from rtl.flow.simulation import Simulation
from rtl.flow.verilog import elaborate
from rtl.limits import DEFAULT_BOARD, Limits
from rtl.sampler.folding import choose

_BUDGET = Limits().target(DEFAULT_BOARD).budget


def compiled(source: Source, data: Mapping[str, Any]) -> Compiled:
    """With the kernel that `build` would choose."""
    return compile_for_core(source, data, lambda fitted: choose(source.name, fitted.graph, _BUDGET))


def engine(program: Compiled) -> SamplerClient | SweepClient:
    return client(Simulation(elaborate(plan_sampler(program.name, program, _BUDGET).core())), program)
