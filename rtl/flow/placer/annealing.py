"""Detailed placement: the schedule under which `annealing.c` moves cells among legal places."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path

import numpy as np
from scipy import ndimage

from bayesgate import tools
from bayesgate.errors import UserError
from rtl.flow.placer.fabric import SLOTS, TOO_LARGE, Fabric, Layer
from rtl.flow.placer.netlist import Indices, Netlist
from rtl.flow.placer.timing import Reals, Timing, wire_delay

_ROUNDS, _TRIES = 150, 16
_HOTTEST, _COLDEST = 1.5, 0.1
"""Temperatures, in tiles of wire."""
_ROUTABLE = 75
"""The tiles of wire that may cross each tile, by `demand`, before pins there are given a price."""


@functools.cache
def _library() -> ctypes.CDLL:
    source, options = Path(__file__).with_suffix(".c"), ("-O2", "-ffp-contract=off", "-shared", "-fPIC")

    def make(folder: Path) -> None:
        tools.find(tools.CC).run(*options, source, "-o", "annealing.so", "-lm", cwd=folder)

    return ctypes.CDLL(str(tools.cached("placer", [source.read_bytes(), *options], make) / "annealing.so"))


def demand(netlist: Netlist, fabric: Fabric, tiles: Reals) -> Reals:
    """The wire in each tile, as [row][column], if every net lay evenly over its box (Spindler's RUDY)."""
    pins, first = tiles[:, netlist.pin_cell].astype(int), netlist.starts[:-1]
    (left, top), (right, bottom) = (
        np.minimum.reduceat(pins, first, 1),
        np.maximum.reduceat(pins, first, 1) + 1,
    )
    width, height = right - left, bottom - top
    wire = netlist.net_weights * (width + height - 1 - (width * height == 1)) / (width * height)
    edges = np.zeros(np.add(fabric.usable.shape[1:], 1))
    for row, column, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(edges, (row, column), sign * wire)
    return ndimage.gaussian_filter(edges.cumsum(0).cumsum(1)[:-1, :-1].astype(np.float32), 1.5)


class _Placement:
    """The struct of that name in `annealing.c`. The C changes `slots` and `tiles`, and reads the rest."""

    def __init__(self, netlist: Netlist, fabric: Fabric, timing: Timing, wishes: Reals, seed: int) -> None:
        unit, nets, (_, rows, columns) = netlist.unit, len(netlist.sizes), fabric.usable.shape
        self.prices, self.slots = np.zeros((rows, columns), np.float32), np.zeros(len(unit), np.int32)
        self.tiles = np.ascontiguousarray(np.rint(wishes).T, np.int16).T
        self._arrays = [
            *(netlist.layer, netlist.offset, netlist.tile_class, netlist.slice_class),
            *(netlist.length[unit], netlist.pitch[unit], netlist.members),
            *(netlist.starts, netlist.pin_cell),
            np.cumsum([0, *np.bincount(netlist.pin_cell, minlength=len(unit))], dtype=np.int32),
            netlist.pin_net[np.argsort(netlist.pin_cell, kind="stable")],
            *(netlist.net_weights, timing.pulls, wire_delay(np.arange(rows + columns, dtype=np.float32))),
            *(self.prices, fabric.usable, self.slots),
            *(np.full((rows * columns * SLOTS, Layer.FIXED), -1, np.int32), self.tiles),
            *(np.zeros(nets, kind) for kind in (np.float32, np.int64, np.int32, np.float32)),
        ]
        addresses = (array.ctypes.data for array in self._arrays)
        self._fields = np.array([*addresses, nets, columns, rows, 0, seed], np.uint64)

    def legalise(self, cells: Indices) -> bool:
        return bool(_library().legalise(self._fields.ctypes, cells.ctypes, len(cells)))

    def anneal(self, cells: Indices, reach: int, temperature: float) -> None:
        settings = (len(cells), _TRIES, reach, ctypes.c_float(temperature))
        _library().anneal(self._fields.ctypes, cells.ctypes, *settings)


def _hardest_first(netlist: Netlist) -> Indices:
    """Long units, and then those whose flip-flops have the fewest others to share a tile with."""
    unit, classes, movable = netlist.unit, netlist.tile_class, netlist.movable
    rarity = np.zeros(len(netlist.length), int)
    np.maximum.at(rarity, unit, (classes > 0) * (len(unit) - np.bincount(classes))[classes])
    keys = (netlist.layer, netlist.offset, unit, -netlist.members, -rarity[unit], -netlist.length[unit])
    return movable[np.lexsort([key[movable] for key in keys])]


def _leaders(netlist: Netlist) -> Indices:
    """The first cell of each unit. A long unit finds room less often, so it stands three times."""
    first = (netlist.offset == 0) & ((netlist.members == 1) | (netlist.layer == Layer.LUT))
    cells = netlist.movable[first[netlist.movable]]
    return np.concatenate([cells, np.repeat(cells[netlist.length[netlist.unit[cells]] > 1], 2)])


def anneal(netlist: Netlist, fabric: Fabric, timing: Timing, wishes: Reals, seed: int) -> Indices:
    """A legal slot for each cell, near the tiles that `spread` gave."""
    placement, leaders = _Placement(netlist, fabric, timing, wishes, seed), _leaders(netlist)
    if not placement.legalise(_hardest_first(netlist)):
        raise UserError(TOO_LARGE)
    best, fastest = placement.slots, np.inf
    for number, temperature in enumerate(np.geomspace(_HOTTEST, _COLDEST, _ROUNDS)):
        tools.check_stop()
        reach = 3 if number < _ROUNDS // 4 else 2
        placement.anneal(leaders[np.argsort(placement.slots[leaders])], reach, temperature)
        timing.update(placement.tiles, rate=4)
        excess = demand(netlist, fabric, placement.tiles) / _ROUTABLE - 1
        placement.prices[:] = np.maximum(placement.prices + 0.1 * excess, 0)
        if number >= 0.9 * _ROUNDS and timing.slowest < fastest:
            best, fastest = placement.slots.copy(), timing.slowest
    return best
