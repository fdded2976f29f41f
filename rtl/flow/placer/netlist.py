"""A netlist that nextpnr has packed, as the arrays that placing works on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rtl.flow.ecp5 import Cell
from rtl.flow.placer.fabric import SLOTS, Layer

Indices = NDArray[np.int32]

RAM_WRITER = "TRELLIS_RAMW"
CONSTANTS = ("$PACKER_GND", "$PACKER_VCC")
_LAYERS = {
    "TRELLIS_COMB": Layer.LUT,
    "TRELLIS_FF": Layer.FLIP_FLOP,
    RAM_WRITER: Layer.FLIP_FLOP,  # It rules out the flip-flops of its slice, so it takes their place.
    "MULT18X18D": Layer.MULTIPLIER,
    "DP16KD": Layer.BLOCK_RAM,
}
_RAM_OFFSETS = {
    **{f"DPRAM_COMB{k}": k for k in range(4)},
    **{"RAMW_BLOCK0": 4, "RAMW_BLOCK1": 5, "RAMW_SLICE": 4},
}
_DEDICATED = re.compile(r"FCI|DI|WD|WAD\d")
"""Inputs that have a wire of their own, from a cell which must stand right beside them."""


@dataclass(frozen=True)
class Netlist:
    """A unit is some cells that keep their places among each other: a carry chain, a small RAM, or a LUT and
    its flip-flop. Nets are those that take the fabric's shared wires, which the clock does not.

    Attributes:
        unit, offset: Of each cell: its unit, and how many slots it lies from that one's first.
        length, pitch: Of each unit: its slots, and the number of which its first slot must be a multiple.
        tile_class, slice_class: Flip-flops that share a tile or a slice must agree in these. 0 suits any.
        fixed_at: The tile of each cell that has one already, as [x or y][cell].
        starts: Where each net begins among the pins, and where the last one ends. Its driver comes first.
        pin_cell, pin_port: Of each pin.
    """

    cells: list[Cell]
    layer: Indices
    unit: Indices
    offset: Indices
    length: Indices
    pitch: Indices
    tile_class: Indices
    slice_class: Indices
    fixed_at: NDArray[np.float32]
    starts: Indices
    pin_cell: Indices
    pin_port: list[str]

    @classmethod
    def of(cls, named: dict[str, Cell]) -> Netlist:
        cells = list(named.values())
        pins = _pins(cells)
        layer = _indices(_LAYERS.get(cell["type"], Layer.FIXED) for cell in cells)
        leader, offset, pitch = _tie(named, pins)
        leaders, unit = np.unique(leader, return_inverse=True)
        length = np.zeros(len(leaders), np.int32)
        np.maximum.at(length, unit, offset + 1)
        fixed_at = np.zeros((2, len(cells)), np.float32)
        for index in np.flatnonzero(layer == Layer.FIXED):
            attributes = cells[index]["attributes"]
            fixed_at[:, index] = re.findall(r"\d+", attributes.get("BEL") or attributes["NEXTPNR_BEL"])[:2]
        # Constants and the clock go everywhere, and so pull on nothing.
        everywhere = [name in CONSTANTS or cell["type"] == "DCCA" for name, cell in named.items()]
        shared = (
            [pin for pin in net if not _DEDICATED.fullmatch(pin[1])]
            for net in pins.values()
            if not everywhere[net[0][0]]
        )
        nets = [net for net in shared if len(net) > 1]
        return cls(
            cells,
            layer,
            unit.astype(np.int32),
            offset,
            length,
            pitch[leaders],
            _classes(cells, ("CLK", "LSR"), ("CLKMUX", "LSRMUX", "SRMODE"), of_ram_writer=0),
            _classes(cells, ("CE",), ("CEMUX", "GSR"), of_ram_writer=-1),
            fixed_at,
            np.cumsum([0, *map(len, nets)], dtype=np.int32),
            _indices(cell for net in nets for cell, _ in net),
            [port for net in nets for _, port in net],
        )

    @property
    def movable(self) -> Indices:
        return np.flatnonzero(self.layer != Layer.FIXED).astype(np.int32)

    @property
    def members(self) -> Indices:
        """For each cell, how many its unit has."""
        return np.bincount(self.unit).astype(np.int32)[self.unit]

    @property
    def sizes(self) -> Indices:
        """The pins of each net."""
        return np.diff(self.starts)

    @property
    def pin_net(self) -> Indices:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    @property
    def driver(self) -> Indices:
        """For each pin, the cell that drives its net."""
        return np.repeat(self.pin_cell[self.starts[:-1]], self.sizes)

    @property
    def net_weights(self) -> NDArray[np.float32]:
        """A net's wire is about this many times the half perimeter of its box (Cheng, 1994)."""
        return np.maximum(1, 0.4 * np.sqrt(self.sizes) + 0.2).astype(np.float32)


Pin = tuple[int, str]


def _indices(values: Iterable[int]) -> Indices:
    return np.fromiter(values, np.int32)


def _pins(cells: list[Cell]) -> dict[int, list[Pin]]:
    """Of each net that has a driver, with that first."""
    found: dict[str, dict[int, list[Pin]]] = defaultdict(lambda: defaultdict(list))
    for index, cell in enumerate(cells):
        for port, bits in cell["connections"].items():
            for bit in bits:
                found[cell["port_directions"][port]][bit].append((index, port))
    return {bit: driver + found["input"][bit] for bit, driver in found["output"].items()}


def _tie(named: dict[str, Cell], pins: dict[int, list[Pin]]) -> tuple[Indices, Indices, Indices]:
    """For each cell the first of its unit and its offset from that, and for each first one its pitch."""
    number = {name: index for index, name in enumerate(named)}
    leader = np.arange(len(named), dtype=np.int32)
    offset, pitch = np.zeros_like(leader), np.ones_like(leader)
    for name, index in number.items():
        base, _, part = name.rpartition("$")
        if part in _RAM_OFFSETS:
            leader[index], offset[index] = number[f"{base}$DPRAM_COMB0"], _RAM_OFFSETS[part]
            pitch[index] = SLOTS
    carries = {net[0][0]: cell for net in pins.values() for cell, port in net if port == "FCI"}
    for first in carries.keys() - carries.values():
        pitch[first], cell = 2, first
        while cell in carries:
            leader[carries[cell]], offset[carries[cell]], cell = first, offset[cell] + 1, carries[cell]
    for lut, register in ((net[0][0], cell) for net in pins.values() for cell, port in net if port == "DI"):
        leader[register], offset[register] = leader[lut], offset[lut]
    return leader, offset, pitch


def _classes(
    cells: list[Cell], ports: tuple[str, ...], settings: tuple[str, ...], of_ram_writer: int
) -> Indices:
    known: dict[Hashable, int] = {}

    def of(cell: Cell) -> int:
        if cell["type"] != "TRELLIS_FF":
            return of_ram_writer if cell["type"] == RAM_WRITER else 0
        nets = (tuple(cell["connections"].get(port, ())) for port in ports)
        return known.setdefault((*nets, *map(cell["parameters"].get, settings)), 1 + len(known))

    return _indices(map(of, cells))
