"""Global placement: nets draw cells together, and cells repel each other as electric charges do.

This is ePlace (Lu and others, 2015), with a field for LUTs and one for flip-flops. Multipliers and block RAMs
lie in a few rows, so they are matched to their sites and drawn there by springs.
"""

from __future__ import annotations

import numpy as np
from scipy import fft, optimize

from bayesgate import tools
from rtl.flow.placer.fabric import BLOCKS, LOGIC, SLOTS, Fabric, Layer
from rtl.flow.placer.netlist import Indices, Netlist
from rtl.flow.placer.timing import Reals, Timing

_DENSITY = {Layer.LUT: 0.78, Layer.FLIP_FLOP: 0.72}
"""The share of its sites that a crowded region fills. The rest leaves wires for the router."""
_MOST_FILLERS = 10_000
_MOST_STEPS, _STRIDE, _MOMENTUM = 1500, 0.7, 0.97
_GROWTH, _SETTLED = 1.015, 0.09
"""The repulsion grows by this in each step, until only this share of the cells finds no room."""
_DELAY_PER_TILE = 0.1


class _Field:
    """The charges of one layer. Fillers take the room that the cells leave, so that all can spread evenly."""

    def __init__(self, netlist: Netlist, fabric: Fabric, layer: Layer, first_filler: int) -> None:
        cells, usable = np.flatnonzero(netlist.layer == layer), fabric.usable[layer]
        self._full = max(_DENSITY[layer] * SLOTS, 1.02 * len(cells) / usable.sum())
        self._room, self._cells = self._full * usable, len(cells)
        spare = self._room.sum() - len(cells)
        self.fillers = int(min(spare, _MOST_FILLERS))
        self.owner = np.concatenate([netlist.unit[cells], first_filler + np.arange(self.fillers)])
        self._shift = np.pad(netlist.offset[cells] / SLOTS, (0, self.fillers)).astype(np.float32)
        self.charge = np.repeat([1, spare / self.fillers], [len(cells), self.fillers]).astype(np.float32)
        waves = [2 - 2 * np.cos(np.pi * np.arange(size) / size) for size in usable.shape]
        self._spectrum = np.add.outer(*waves)
        self._spectrum[0, 0] = np.inf
        self.overflow = 1.0

    def gradient(self, at: Reals) -> Reals:
        """Of the field's energy, by the positions of all units and fillers."""
        rows, columns = self._room.shape
        x, y = np.minimum(at[0, self.owner] + self._shift, columns - 1.01), at[1, self.owner]
        corner = y.astype(np.intp) * columns + x.astype(np.intp)
        right, down = x % 1, y % 1
        corners = corner + np.array([0, 1, columns, columns + 1])[:, None]
        shares = self.charge * np.array([a * b for a in (1 - down, down) for b in (1 - right, right)])
        cells, fillers = (
            np.bincount(corners[:, part].ravel(), shares[:, part].ravel(), self._room.size).reshape(rows, -1)
            for part in (slice(self._cells), slice(self._cells, None))
        )
        self.overflow = np.maximum(cells - self._full, 0).sum() / self._cells
        potential = fft.idctn(fft.dctn(cells + fillers - self._room) / self._spectrum)
        slopes = (each.astype(np.float32).ravel()[corners] for each in np.gradient(potential)[::-1])
        return _sums(self.owner, [(shares * each).sum(axis=0) for each in slopes], at.shape[1])


class _Wires:
    """The length of all nets, and the delay of those that pull, both made smooth."""

    def __init__(self, netlist: Netlist, timing: Timing) -> None:
        self._netlist, self._timing, self._driver = netlist, timing, netlist.driver
        self._net = netlist.pin_net.astype(np.intp)  # Or each step would convert it anew.
        self._weight = netlist.net_weights[self._net]
        self._unit = netlist.unit[netlist.pin_cell]
        self.weigh()

    def weigh(self) -> None:
        pulls = _DELAY_PER_TILE * self._timing.pulls
        self._pulled = np.flatnonzero(pulls > 0.02)
        self._pulls = pulls[self._pulled]
        self._source = self._netlist.unit[self._driver[self._pulled]]
        self.stiffness = np.bincount(self._unit, self._weight / self._netlist.sizes[self._net] * 2 + pulls)
        self.stiffness += np.bincount(self._source, self._pulls, len(self.stiffness))

    def gradient(self, tiles: Reals, blur: float, count: int) -> Reals:
        slopes, pins = [], tiles[:, self._netlist.pin_cell]
        for along in pins:
            up = np.exp((along - along.mean()) / np.float32(blur), dtype=np.float64)
            ends = [each / np.bincount(self._net, each)[self._net] for each in (up, 1 / up)]
            slopes.append(self._weight * (ends[0] - ends[1]))
        gaps = pins[:, self._pulled] - tiles[:, self._driver[self._pulled]]
        drawn = self._pulls * gaps / np.hypot(gaps, blur)
        owners = np.concatenate([self._unit, self._unit[self._pulled], self._source])
        return _sums(owners, list(np.hstack([slopes, drawn, -drawn])), count)

    def wishes(self, tiles: Reals) -> tuple[Reals, Reals]:
        """For each cell the centre of its nets' other pins, and their weight."""
        netlist, pins = self._netlist, tiles[:, self._netlist.pin_cell]
        others = (np.add.reduceat(pins, netlist.starts[:-1], axis=1)[:, self._net] - pins) / (
            netlist.sizes[self._net] - 1
        )
        weights = np.maximum(np.bincount(netlist.pin_cell, minlength=tiles.shape[1]), 1).astype(np.float32)
        return _sums(netlist.pin_cell, list(others), tiles.shape[1]) / weights, weights


def _sums(owner: Indices, values: list[Reals], count: int) -> Reals:
    return np.array([np.bincount(owner, each, count) for each in values], np.float32)


def _match(sites: Reals, wishes: Reals, weights: Reals) -> Reals:
    costs = weights[:, None] * np.square(wishes[:, :, None] - sites[:, None, :]).sum(axis=0)
    return sites[:, optimize.linear_sum_assignment(costs)[1]]


def spread(netlist: Netlist, fabric: Fabric, timing: Timing, seed: int) -> Reals:
    """A tile for each cell, as [x or y][cell]. Blocks are on their sites, and logic overlaps a little."""
    rng, units = np.random.default_rng(seed), len(netlist.length)
    fields, count = [], units
    for layer in LOGIC:
        fields.append(_Field(netlist, fabric, layer, count))
        count += fields[-1].fillers
    charges = sum(np.bincount(field.owner, field.charge, count) for field in fields)
    wires, sites = _Wires(netlist, timing), fabric.sites(Layer.LUT)
    low, high = sites.min(axis=1, keepdims=True), sites.max(axis=1, keepdims=True)
    highest = high - np.array([[1], [0]]) * np.pad(netlist.length - 1, (0, count - units)) / SLOTS
    at = rng.uniform(low, high, (2, count)).astype(np.float32)
    at[:, :units] = (low + high) / 2 + rng.normal(0, 0.5, (2, units))
    fixed = np.flatnonzero(netlist.layer == Layer.FIXED)
    blocks = {layer: np.flatnonzero(netlist.layer == layer) for layer in BLOCKS}
    sprung = np.concatenate(list(blocks.values()))

    ahead, repulsion, overflow = at, 2e-5, 1.0
    for step in range(_MOST_STEPS):
        tools.check_stop()
        tiles = ahead[:, netlist.unit]
        tiles[0] += netlist.offset / SLOTS
        tiles[:, fixed] = netlist.fixed_at[:, fixed]
        if step % 10 == 0:
            wishes, weights = wires.wishes(tiles)
            matched = [_match(fabric.sites(k), wishes[:, b], weights[b]) for k, b in blocks.items()]
            homes = np.hstack(matched)
            if overflow < _SETTLED:
                break
            if overflow < 0.6:
                timing.update(tiles, rate=8)
                wires.weigh()
        blur = 0.5 * 40 ** max(overflow - 0.1, 0)
        repelled = repulsion * np.sum([field.gradient(ahead) for field in fields], axis=0)
        slope = wires.gradient(tiles, blur, count) + repelled
        overflow = max(field.overflow for field in fields)
        stiffness = np.pad(wires.stiffness, (0, count - len(wires.stiffness))) / blur
        stiffness += 6 * repulsion * charges
        spring = weights[sprung] * 0.002 * 1000 ** (1 - overflow)
        slope[:, netlist.unit[sprung]] += spring * (tiles[:, sprung] - homes)
        stiffness[netlist.unit[sprung]] += spring

        # Nesterov's method. Each unit's stiffness says how far it may go.
        move = _STRIDE * (slope / np.maximum(stiffness, 1e-9)).astype(np.float32)
        at, before = np.clip(ahead - move, low, highest).astype(np.float32), at
        momentum = min(_MOMENTUM, step / (step + 3))
        ahead = np.clip(at + momentum * (at - before), low, highest).astype(np.float32)
        repulsion *= _GROWTH
    tiles[:, sprung] = homes
    return tiles
