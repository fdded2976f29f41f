"""A sampler build's C driver on the emulated Cortex-A9, with its core in the simulated Zynq."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesgate.inference.observations import check
from bayesgate.inference.program import Program
from bayesgate.inference.refusals import Status
from bench.on_board import Build
from bench.on_board.cortex_a9 import INSTRUCTIONS_PER_SECOND, CortexA9
from boards.c import emit
from boards.folder import Folder
from sim.boards.zynq import SimulatedZynq

_MAIN = """
#include "core.h"

double numbers[1 << 16], results[CORE_VALUES][5];
int32_t rows[CORE_DATA + 1], starts[CORE_DATA + 1];
static double memory[1 << 22];
static core_machine machine;
static core_board board;

int begin(void) {
    core_bare_open(&machine, DMA_BUFFER, DMA_BYTES, 1);
    return core_open(&board, &machine, memory, sizeof memory);
}

int sample(int seed, int ess, int warm) {
    bg_array data[CORE_DATA + 1] = {{0}};
    for (int d = 0; d < CORE_DATA; d++) data[d].values = numbers + starts[d], data[d].rows = rows[d];
    bg_status status = core_sample(&board, data, seed, ess, warm);
    for (int v = 0; v < CORE_VALUES && status == BG_CONVERGED; v++) {
        results[v][0] = bg_summary_of(board.sampler, v)->mean;
        results[v][1] = bg_summary_of(board.sampler, v)->sd;
        for (int q = 0; q < 3; q++) results[v][2 + q] = bg_quantile(board.sampler, v, 0.05 + 0.45 * q);
    }
    return status;
}
"""


@dataclass(frozen=True)
class Sampled:
    """`moments` has each value's mean and sd. `seconds` is the sum of the ARM's time and the FPGA's."""

    status: Status
    moments: dict[str, tuple[float, float]]
    instructions: int
    cycles: int
    seconds: float


class BareSampler:
    """An open board. A run counts all from the data to each value's mean, sd and three quantiles."""

    def __init__(self, build: Build, zynq: SimulatedZynq) -> None:
        self._zynq, self._hertz = zynq, 1e6 * build.target.clock.mhz
        self._model = Program.load(build.folder).model
        self.arm = CortexA9(emit.sources(Folder.read(build.folder)) | {"main.c": _MAIN}, zynq)
        if status := self.arm.call("begin"):
            raise RuntimeError(f"The C driver could not open the board: status {status}")

    def sample(
        self, data: Mapping[str, Any] | None, *, ess: int, seed: int = 0, warm: bool = False
    ) -> Sampled:
        model, arm = self._model, self.arm
        given = check(model.data, data)
        arrays = [np.atleast_1d(given.get(datum.name, ())).astype("<f8") for datum in model.data]
        arm.write("numbers", b"".join(array.tobytes() for array in arrays))
        arm.write("rows", np.array([*map(len, arrays), 0], "<i4").tobytes())
        arm.write("starts", np.cumsum([0, *(array.size for array in arrays)]).astype("<i4").tobytes())
        instructions, cycles = arm.instructions, self._zynq.counters.cycles
        status = Status(arm.call("sample", seed, ess, warm))
        instructions, cycles = arm.instructions - instructions, self._zynq.counters.cycles - cycles
        names = [*(parameter.name for parameter in model.parameters), *(name for name, *_ in model.derived)]
        results = np.frombuffer(arm.read("results", 40 * len(names)), "<f8").reshape(-1, 5).tolist()
        moments = {name: (row[0], row[1]) for name, row in zip(names, results, strict=True)}
        return Sampled(
            status,
            moments,
            instructions,
            cycles,
            instructions / INSTRUCTIONS_PER_SECOND + cycles / self._hertz,
        )
