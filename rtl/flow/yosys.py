"""Synthesis for Xilinx's 7 series with Yosys, and whether the result fits.

Modules are synthesised each for itself, in batches that run side by side and are cached apart. So a lane
that stands many times costs once, and a core is not synthesised again for the system that holds it.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amaranth import Elaboratable

from bayesgate import files, tools
from bayesgate.console import progress
from rtl.flow import paths
from rtl.flow.script import YOSYS_VERSION, run_yosys
from rtl.flow.verilog import Circuit, as_circuit, module_text, split_modules
from rtl.plan import Budget

MAX_LOGIC_SHARE = 0.5
"""The share of a clock period that logic may take. The rest is left for routing."""
MAX_LUT_LEVELS = 6
MAX_BROADCAST = 4096
"""The cells that a signal from deep logic may reach. Tools can copy a register to its loads, but not that."""

_LUTS = {
    **dict.fromkeys(["LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6", "LUT6_2", "INV"], 1),
    **dict.fromkeys(["SRL16E", "SRLC16E", "SRLC32E", "RAM32X1S", "RAM64X1S"], 1),
    **dict.fromkeys(["RAM32X1D", "RAM64X1D", "RAM128X1S"], 2),
    **dict.fromkeys(["RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"], 4),
}
"""How many LUTs each primitive occupies, from Xilinx's UG474."""
_CELL = re.compile(r"^  cell \\(\S+) (\S+)\n(.*?)^  end\n", re.MULTILINE | re.DOTALL)
_SYNTHESISE = "synth_xilinx -family xc7 -noiopad -noclkbuf"
_WITHOUT_CONTENTS = (
    # The command with which synth_xilinx places memories, so that their contents can go just after it.
    "memory_libmap -logic-cost-rom 0.015625 -lib +/xilinx/lutrams_xc5v.txt -lib +/xilinx/brams_xc4v.txt "
    "-D HAS_SIZE_36 -D HAS_CASCADE -D HAS_MIXWIDTH_SDP -no-auto-huge",
    "setparam -unset INIT t:$__XILINX_BLOCKRAM_*",
)
_BATCH_LINES = 20_000
"""About how much RTLIL goes to one run of Yosys, which takes some seconds whatever it is given."""
_MOST_JOBS = 3


@dataclass(frozen=True)
class Resources:
    """LUTs include those that serve as memory, shift register or inverter. A RAMB18 is half a RAMB36."""

    lut: int = 0
    ff: int = 0
    dsp: int = 0
    bram36: float = 0

    def __add__(self, other: Resources) -> Resources:
        return Resources(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def excess(self, budget: Budget) -> list[str]:
        """A phrase for each resource of which this is more than the budget has."""
        labels = {"lut": "LUTs", "dsp": "DSPs", "bram36": "block RAMs"}
        return [
            f"{getattr(self, name):,g} {label}, of at most {getattr(budget, name):,g}"
            for name, label in labels.items()
            if getattr(self, name) > getattr(budget, name)
        ]


@dataclass(frozen=True)
class Synthesis:
    """What Yosys made of a circuit. Delays are those of the cells alone, with no routing.

    Attributes:
        modules: What each instance uses, with all inside it, by its dotted path below the top.
        critical_path: The slowest path, a line for each step.
        deep_paths: The paths with the most LUT levels, as (levels, from, to), the deepest first.
        unregistered_dsps: The DSP blocks that use neither their product nor their output register.
        dsp_cascades: The length of each chain of DSP blocks, the longest first.
        broadcast: The most cells that one signal from two or more LUT levels reaches, and where it starts.
    """

    resources: Resources
    modules: dict[str, Resources]
    logic_delay_ns: float
    logic_levels: int
    critical_path: list[str]
    deep_paths: list[tuple[int, str, str]]
    unregistered_dsps: list[str]
    dsp_cascades: list[int]
    broadcast: tuple[int, str] = (0, "")

    def faults(self, budget: Budget) -> list[str]:
        """Why the circuit does not fit the budget or is not pipelined for its clock. None if it fits."""
        faults = self.resources.excess(budget)
        if self.logic_delay_ns > (limit := MAX_LOGIC_SHARE * 1e3 / budget.clock_mhz):
            steps = "".join(f"\n    {step}" for step in self.critical_path)
            faults.append(f"{self.logic_delay_ns:.2f} ns of logic delay, of at most {limit:.2f}:{steps}")
        # The limit on levels is that for 100 MHz, and stands in for the routing between them.
        if self.logic_levels > (levels := int(MAX_LUT_LEVELS * 100 / budget.clock_mhz)):
            _, start, end = self.deep_paths[0]
            faults.append(f"{self.logic_levels} LUT levels, of at most {levels}, from {start} to {end}")
        if (loads := self.broadcast[0]) > MAX_BROADCAST:
            faults.append(
                f"logic from {self.broadcast[1]} reaches {loads:,} cells, of at most {MAX_BROADCAST:,}"
            )
        if self.unregistered_dsps:
            places = ", ".join(list(dict.fromkeys(self.unregistered_dsps))[:3])
            faults.append(f"{len(self.unregistered_dsps)} DSPs with no register after them, in {places}")
        if not budget.holds_cascades(self.dsp_cascades):
            faults.append(
                f"{sum(self.dsp_cascades)} DSPs in cascades of up to {self.dsp_cascades[0]}, which do not "
                f"go whole into columns of {', '.join(map(str, budget.dsp_columns))}"
            )
        return faults

    @property
    def fastest_mhz(self) -> int:
        """The fastest clock at which neither delay nor depth is a fault."""
        periods_ns = (self.logic_delay_ns / MAX_LOGIC_SHARE, 10 * self.logic_levels / MAX_LUT_LEVELS)
        return int(1e3 / max(*periods_ns, 1))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def synthesise(design: Elaboratable | Circuit) -> Synthesis:
    """Map a component or circuit to the cells of a 7-series chip, and time it."""
    circuit = as_circuit(design)
    netlist = map_to_cells(circuit)

    def analyse(folder: Path) -> None:
        with progress(f"Timing {circuit.name}"):
            files.write_json(folder / "paths.json", paths.analyse(netlist, folder))

    key: list[str | bytes] = [netlist.fingerprint, YOSYS_VERSION, Path(paths.__file__).read_bytes()]
    timing = json.loads((tools.cached("timing", key, analyse) / "paths.json").read_bytes())

    @functools.cache
    def cells(module: str) -> list[tuple[str, str, str]]:
        return _CELL.findall(netlist.modules[module])

    @functools.cache
    def used(module: str) -> Resources:
        inside = (used(child) for _, child in circuit.children(module))
        return sum(inside, _count(Counter(kind for kind, _, _ in cells(module))))

    instances = dict(_instances(netlist, circuit.name))
    unregistered = [
        path or circuit.name
        for path, module in {"": circuit.name, **instances}.items()
        for kind, _, body in cells(module)
        if kind == "DSP48E1" and not (_is_set(body, "MREG") or _is_set(body, "PREG"))
    ]
    modules = {path: used(module) for path, module in instances.items()}
    return Synthesis(used(circuit.name), modules, unregistered_dsps=unregistered, **timing)


def map_to_cells(circuit: Circuit, *, contents: bool = False) -> Circuit:
    """The same hierarchy, with nothing in it but the chip's primitives.

    Args:
        contents: Fill the block RAMs, which takes half a second each and matters only to a simulation.
    """
    batches = list(_batches(circuit))
    with progress(f"Synthesising {circuit.name}", total=len(batches) if batches[1:] else None) as advance:

        def work(batch: list[str]) -> dict[str, str]:
            mapped = _map_batch(circuit, batch, contents)
            advance()
            return mapped

        with tools.side_by_side(_MOST_JOBS) as pool:
            mapped = {name: body for part in pool.map(work, batches) for name, body in part.items()}
    return dataclasses.replace(circuit, modules={name: mapped[name] for name in circuit.modules})


def _batches(circuit: Circuit) -> Iterator[list[str]]:
    """The batches depend on the circuit alone, not on the machine or the cache, and so do the results."""
    for borrowed in (True, False):
        batch, lines = [], 0
        for name, body in circuit.modules.items():
            if (name in circuit.borrowed) == borrowed:
                batch.append(name)
                lines += body.count("\n")
                if lines >= _BATCH_LINES:
                    yield batch
                    batch, lines = [], 0
        if batch:
            yield batch


def _map_batch(circuit: Circuit, batch: list[str], contents: bool) -> dict[str, str]:
    others = sorted({child for name in batch for _, child in circuit.children(name)} - set(batch))
    source = "".join(
        [
            *(f"attribute \\blackbox 1\n{module_text(name, circuit.ports(name))}" for name in others),
            *(module_text(name, circuit.modules[name]) for name in batch),
        ]
    )
    commands = [
        "read_rtlil batch.il",
        # These stand for the first step of synth_xilinx, which would keep only what is under one top module.
        "read_verilog -lib -specify +/xilinx/cells_sim.v",
        "read_verilog -lib +/xilinx/cells_xtra.v",
        f"{_SYNTHESISE} -run prepare:map_memory",
        *(() if contents else _WITHOUT_CONTENTS),
        f"{_SYNTHESISE} -run map_memory:check",
        "attrmap -remove src",
        f"select {' '.join(batch)}",
        "write_rtlil -readable -selected cells.il",
    ]

    def make(folder: Path) -> None:
        (folder / "batch.il").write_text(source, encoding="utf-8")
        run_yosys(commands, folder)
        (folder / "batch.il").unlink()

    folder = tools.cached("cells", [source, YOSYS_VERSION, *commands], make)
    return dict(split_modules((folder / "cells.il").read_text(encoding="utf-8")))


def _instances(circuit: Circuit, module: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    for instance, child in circuit.children(module):
        yield prefix + instance, child
        yield from _instances(circuit, child, f"{prefix}{instance}.")


def _count(cells: Counter[str]) -> Resources:
    if unknown := [kind for kind in cells if re.match(r"\$|RAM\d|ROM|SRL|LUT", kind) and kind not in _LUTS]:
        raise ValueError(f"The size of a {unknown[0]} is not known")
    return Resources(
        lut=sum(size * cells[kind] for kind, size in _LUTS.items()),
        ff=sum(count for kind, count in cells.items() if kind.startswith("FD")),
        dsp=cells["DSP48E1"],
        bram36=cells["RAMB36E1"] + cells["RAMB18E1"] / 2,
    )


def _is_set(cell: str, parameter: str) -> bool:
    """A DSP's registers are in use unless their parameter says otherwise."""
    value = re.search(rf"parameter (?:signed )?\\{parameter} (?:\d+'s?)?(\d+)", cell)
    return value is None or int(value[1]) > 0
