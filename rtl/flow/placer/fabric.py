"""Where an ECP5 has room for which cells, from Project Trellis's list of its tiles."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SLOTS = 8
"""In a logic tile. Each slot has a LUT and a flip-flop, and two slots make a slice."""
TOO_LARGE = "The design is too large to place on this chip. Build with a lower --target-fps"


class Layer(IntEnum):
    """The kinds of site. A cell that is FIXED has its place already, as a pin has."""

    LUT = 0
    FLIP_FLOP = 1
    MULTIPLIER = 2
    BLOCK_RAM = 3
    FIXED = 4


LOGIC, BLOCKS = (Layer.LUT, Layer.FLIP_FLOP), (Layer.MULTIPLIER, Layer.BLOCK_RAM)
_BLOCK_SITES = {"MULT18_": Layer.MULTIPLIER, "EBR": Layer.BLOCK_RAM}


@dataclass(frozen=True)
class Fabric:
    """Slots are numbered along each row of tiles in turn. A block stands in the first slot of its tile.

    Attributes:
        usable: Whether there is a site, as [layer][row][column].
        blocks: The name of each block's site, by its column and row.
    """

    usable: NDArray[np.bool_]
    blocks: dict[tuple[int, int], str]

    @classmethod
    def read(cls, tilegrid: Path) -> Fabric:
        sites, blocks = [], {}
        for name, tile in json.loads(tilegrid.read_bytes()).items():
            row, column = map(int, re.findall(r"R(\d+)C(\d+)", name)[0])
            sites += [(layer, row, column) for layer in (LOGIC if tile["type"] == "PLC2" else [Layer.FIXED])]
            for site in tile["sites"]:
                if layer := _BLOCK_SITES.get(site["name"][:-1]):
                    sites.append((layer, row, int(site["pos_col"])))
                    blocks[int(site["pos_col"]), row] = site["name"]
        usable = np.zeros(np.max(sites, axis=0) + 1, bool)
        usable[tuple(np.transpose(sites))] = True
        return cls(usable, blocks)

    @property
    def columns(self) -> int:
        return self.usable.shape[2]

    def sites(self, layer: Layer) -> NDArray[np.float32]:
        """The tiles that have such a site, as [x or y][tile]."""
        return np.array(np.nonzero(self.usable[layer])[::-1], np.float32)

    def holds(self, layers: NDArray[np.int32]) -> bool:
        """Whether there are more sites than cells of these layers. Logic needs a little to spare."""
        room = self.usable.sum(axis=(1, 2)) * [0.95 * SLOTS, 0.95 * SLOTS, 1, 1, np.inf]
        return bool((np.bincount(layers, minlength=len(Layer)) <= room).all())

    def tiles_of(self, slots: NDArray[np.int32]) -> NDArray[np.float32]:
        """As [x or y][slot]."""
        return np.array(np.divmod(slots // SLOTS, self.columns)[::-1], np.float32)

    def bel(self, layer: int, slot: int, writes_ram: bool) -> str:
        """nextpnr's name for a site."""
        row, column = divmod(slot // SLOTS, self.columns)
        part = "RAMW" if writes_ram else f"{'K' if layer == Layer.LUT else 'FF'}{slot % 2}"
        site = self.blocks[column, row] if layer in BLOCKS else f"SLICE{'ABCD'[slot % SLOTS // 2]}.{part}"
        return f"X{column}/Y{row}/{site}"
