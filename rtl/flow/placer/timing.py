"""Static timing of a placement, and from that how hard each wire should pull.

The delays are nextpnr's for speed grade 6, in ns. They only steer the placer, so they serve any grade.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from rtl.flow.ecp5 import Cell
from rtl.flow.placer.netlist import Netlist

Reals = NDArray[np.number]

_LUT_DELAYS = {"F": 0.236, "FCO": 0.447}
_CARRY_DELAYS = {"F": 0.443, "FCO": 0.036}
_CLOCK_TO_OUTPUT = {"TRELLIS_FF": 0.525, "DP16KD": 5.83, "MULT18X18D": 0.735}
_SETUP = {"LSR": 0.424, "WRE": 0.392}
_BLOCK_SETUP, _MULTIPLYING = 0.25, 3.3
_NEAR = 5
"""In tiles. Further than this, a signal takes the long wires, which are faster."""
_LEAST_PULL, _MOST_PULL = 0.02, 60.0
_PULLED_SHARE = 0.03
"""Of all pins: those on the slowest paths."""


def wire_delay(tiles: Reals) -> Reals:
    return 0.45 + 0.075 * tiles + 0.06 * np.minimum(tiles, _NEAR)


class Timing:
    """A graph with a node for each pin of a net, and one for each output that has only a dedicated wire.

    Attributes:
        pulls: For each pin, what a ns on the way from its driver costs, in tiles of wire.
        slowest: The longest path at the last `update`.
    """

    def __init__(self, netlist: Netlist) -> None:
        self._netlist, self._driver, count = netlist, netlist.driver, len(netlist.pin_cell)
        nodes: dict[tuple[int, str], int] = defaultdict(lambda: len(nodes))
        nodes |= {
            pin: k for k, pin in enumerate(zip(netlist.pin_cell.tolist(), netlist.pin_port, strict=True))
        }
        self._sinks = np.setdiff1d(np.arange(count), netlist.starts)
        first = np.repeat(netlist.starts[:-1], netlist.sizes)
        arcs = [(source, sink, 0.0) for source, sink in zip(first[self._sinks], self._sinks, strict=True)]
        arcs += _lut_arcs(netlist.cells, nodes)
        sources, targets, delays = np.array(arcs).T
        self._source, self._target, self._delay = sources.astype(int), targets.astype(int), delays
        self._launch, self._capture = np.array([_ends(netlist.cells[cell], port) for cell, port in nodes]).T
        depth = np.zeros(len(nodes), int)
        while (late := depth[self._target] <= depth[self._source]).any():
            depth[self._target[late]] = depth[self._source[late]] + 1
        levels = depth[self._target]
        self._levels = np.split(np.argsort(levels, kind="stable"), np.cumsum(np.bincount(levels))[:-1])
        self.pulls = np.full(count, _LEAST_PULL, np.float32)
        self.slowest = 0.0

    def paths(self, tiles: Reals) -> Reals:
        """The longest path through each pin, with the cells at these tiles."""
        distance = np.abs(tiles[:, self._netlist.pin_cell] - tiles[:, self._driver]).sum(axis=0)
        self._delay[: len(self._sinks)] = wire_delay(distance[self._sinks])
        arrival, rest = self._launch.copy(), self._capture.copy()
        for arcs in self._levels:
            np.maximum.at(arrival, self._target[arcs], arrival[self._source[arcs]] + self._delay[arcs])
        for arcs in reversed(self._levels):
            np.maximum.at(rest, self._source[arcs], rest[self._target[arcs]] + self._delay[arcs])
        return (arrival + rest)[: len(self.pulls)].astype(np.float32)

    def update(self, tiles: Reals, rate: float) -> None:
        """Pull harder on the slowest paths and less on all others, as with Lagrange multipliers."""
        paths = self.paths(tiles)
        self.slowest = float(paths.max())
        goal = np.quantile(paths, 1 - _PULLED_SHARE)
        self.pulls *= np.exp(rate * np.clip(paths / goal - 1, -0.05, 0.25))
        np.clip(self.pulls, _LEAST_PULL, _MOST_PULL, out=self.pulls)


def _lut_arcs(cells: list[Cell], nodes: dict[tuple[int, str], int]) -> list[tuple[int, int, float]]:
    wired = [{port: bits[0] for port, bits in cell["connections"].items() if bits} for cell in cells]
    carries = {ports["FCO"]: cell for cell, ports in enumerate(wired) if "FCO" in ports}
    arcs = []
    for cell, ports in ((k, ports) for k, ports in enumerate(wired) if cells[k]["type"] == "TRELLIS_COMB"):
        inputs = [(nodes[cell, port], _LUT_DELAYS) for port in "ABCD" if (cell, port) in nodes]
        inputs += [(nodes[carries[ports["FCI"]], "FCO"], _CARRY_DELAYS)] if "FCI" in ports else []
        arcs += [(node, nodes[cell, out], each[out]) for node, each in inputs for out in each if out in ports]
    return arcs


def _ends(cell: Cell, port: str) -> tuple[float, float]:
    """What a path takes before it leaves by this pin, and after it enters by it."""
    kind, leaves = cell["type"], cell["port_directions"][port] == "output"
    own = _CLOCK_TO_OUTPUT.get(kind, 0) if leaves else _SETUP.get(port, _BLOCK_SETUP * (kind == "DP16KD"))
    if kind == "MULT18X18D" and f"REG_{'OUTPUT' if leaves else 'INPUTA'}_CLK" not in cell["parameters"]:
        own += _MULTIPLYING
    return (own, 0) if leaves else (0, own)
