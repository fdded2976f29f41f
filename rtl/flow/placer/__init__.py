"""A placer for the ECP5. On a full chip, nextpnr's own leave wires too long for its router to finish.

It takes the netlist that nextpnr has packed, and gives it back with a site for each cell. nextpnr then checks
that every site is legal, routes the design and times it, so nothing here can make a clock look better.
"""

from __future__ import annotations

import copy
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from bayesgate.errors import UserError
from rtl.flow.ecp5 import Module
from rtl.flow.placer.annealing import anneal
from rtl.flow.placer.fabric import TOO_LARGE, Fabric, Layer
from rtl.flow.placer.netlist import CONSTANTS, RAM_WRITER, Netlist
from rtl.flow.placer.spreading import spread
from rtl.flow.placer.timing import Reals, Timing

SOURCES = sorted(file for file in Path(__file__).parent.iterdir() if file.suffix in (".py", ".c"))
_REGION = 10
"""In tiles each way."""


def place(packed: str, tilegrid: Path, seed: int) -> str:
    """From nextpnr's JSON to the same with sites."""
    design = json.loads(packed)
    (module,) = design["modules"].values()
    netlist, fabric = Netlist.of(module["cells"]), Fabric.read(tilegrid)
    if not fabric.holds(netlist.layer):
        raise UserError(TOO_LARGE)
    timing = Timing(netlist)
    slots = anneal(netlist, fabric, timing, spread(netlist, fabric, timing, seed), seed)
    for cell, layer, slot in zip(netlist.cells, netlist.layer.tolist(), slots.tolist(), strict=True):
        if layer != Layer.FIXED:
            cell["attributes"]["BEL"] = fabric.bel(layer, slot, cell["type"] == RAM_WRITER)
    _make_constants_local(
        module, np.where(netlist.layer == Layer.FIXED, netlist.fixed_at, fabric.tiles_of(slots))
    )
    return json.dumps(design)


def _make_constants_local(module: Module, tiles: Reals) -> None:
    """nextpnr has one LUT for 0 and one for 1, whose nets across the chip its router may never finish.

    Each region gets its own, which nextpnr puts in a free site among their loads.
    """
    cells = module["cells"]
    fresh = 1 + max(bit for net in module["netnames"].values() for bit in net["bits"])
    drivers = {cells[name]["connections"]["F"][0]: name for name in CONSTANTS if name in cells}
    loads = defaultdict(list)
    for cell, (x, y) in zip(cells.values(), (tiles.T // _REGION).astype(int).tolist(), strict=True):
        for port, bits in cell["connections"].items():
            if bits and bits[0] in drivers and port not in ("F", "DI"):
                loads[drivers[bits[0]], x, y].append(bits)
    for bit, ((name, x, y), served) in enumerate(loads.items(), fresh):
        cells[f"{name}_{x}_{y}"] = local = copy.deepcopy(cells[name])
        del local["attributes"]["BEL"]
        for bits in (local["connections"]["F"], *served):
            bits[0] = bit
