"""What each fold of a network will cost, at the prices of `rtl.datapath.cost`."""

from __future__ import annotations

import math
from functools import lru_cache

from bayesgate.fixed.formats import Format
from rtl.arithmetic.distributed import lane_latency
from rtl.arithmetic.dot import DotSpec, Method, booth_rows, tree_depth
from rtl.datapath.cost import (
    LUT4_PER_ARRAY_LUT6,
    SHIFT_REGISTER,
    Cost,
    delay,
    dsp,
    fifo,
    in_family,
    mux,
    pipeline,
    ram,
    rom,
)
from rtl.network.activity import activity_cost
from rtl.network.answer import AnswerFold
from rtl.network.array import ArrayFold
from rtl.network.beats import Fields, beat_bits
from rtl.network.distributed import DistributedFold
from rtl.network.edges import Edge
from rtl.network.folds import Fold
from rtl.network.formula import FormulaFold
from rtl.network.joins import ConcatFold
from rtl.network.layout import Folding
from rtl.network.line_buffer import Scan
from rtl.network.matrix import MatrixFold
from rtl.network.pooling import PoolFold, TilePoolFold

_OVERLAP_LUTS = (0, 1, 3, 5, 13, 23, 35)
"""For each packed DSP, by the bits in which its two sums overlap. Measured with Yosys."""
_SHELL_LUTS = 650
_LOADER_LUTS = 550
_DECISION_SHARE = 0.85
"""Of the sum of its parts' prices, since it is mostly narrow logic that merges. Yosys makes it 0.76."""
_REPLY_LUTS = 160
"""The registers of a decision, and the choice of reply."""


def _booth(spec: DotSpec) -> float:
    """The rows of adders, which widen along a chain, and the tree over the chains."""
    widths = [(2 * spec.largest_operand * links).bit_length() + 1 for links in range(1, spec.chain + 1)]
    rows = booth_rows(spec.weight)
    return rows * spec.count * (sum(widths) / spec.chain - 0.3) + (spec.chains * rows - 1) * (widths[-1] + 2)


@lru_cache(maxsize=8192)
def dot(spec: DotSpec, family: str) -> Cost:
    luts: float = 4 + spec.count * spec.operand.width * mux(spec.choices)
    if spec.table is not None:
        luts += spec.count * spec.lanes * spec.weight.width * max(1, 0.9 * len(spec.table) / 64)
    if not spec.accumulates_in_dsp or spec.total.width > 48:
        luts += spec.lanes * spec.total.width
    product = spec.operand.width + spec.weight.width + tree_depth(spec.chain)
    if spec.method is Method.LOGIC:
        return Cost(luts + _booth(spec))
    luts += spec.lanes * (spec.chains - 1) * (product + 2) + (spec.lanes == 2) * spec.count
    luts += spec.count * _OVERLAP_LUTS[spec.overlap] + (spec.overlap > 0) * spec.chains * (product + 2)
    weight = Format(spec.spacing + spec.weight.width) if spec.lanes == 2 else spec.weight
    return Cost(luts) + dsp(spec.operand, weight, family).times(spec.count)


@lru_cache(maxsize=8192)
def line_buffer(scan: Scan, fields: Fields, block: bool) -> Cost:
    bits = scan.depth.bit_length()
    port = ram(beat_bits(fields, scan.word), scan.depth, block) + Cost(bits + 2)
    port += Cost((bits + 2) * max(1, scan.tap_groups / 48) if scan.tap_groups > 1 else 0)
    return port.times(scan.ports) + Cost(20 + 7 * bits + 2 * scan.word // scan.i_width)


@lru_cache(maxsize=8192)
def _bank(spec: DotSpec, count: int, groups: int, latency: int, family: str) -> Cost:
    """Like lanes, and the skew of the operands that each group of them shares."""
    late = sum(spec.skew(at) >= SHIFT_REGISTER for at in range(spec.count))
    padded = latency - spec.latency >= SHIFT_REGISTER
    each = dot(spec, family) + Cost(padded * spec.lanes * spec.total.width)
    return each.times(count) + Cost(min(groups, count) * late * spec.choices * spec.operand.width)


def weights(fold: MatrixFold) -> Cost:
    """The ROM. In a narrow one, a slice holds bits that are due at many different times, and delays them."""
    width = sum(map(math.prod, fold.columns.values()))
    skews = max(spec.chain for _, spec, _ in fold.banks) * min(1, 72 / width)
    late = Cost(width * max(0, 1 - (SHIFT_REGISTER - 1) / skews))
    return late + rom(fold.rows, width, fold.block_rom, fold.stage.terms[0].limits is not None)


def _tables(fold: DistributedFold) -> Cost:
    """The lanes, the skew of their operands, and the cutting of pixels into digits."""
    planes = sum(digit.width for digit in fold.buffered)
    luts = 25 + fold.i_width * planes * (fold.digits + 0.7 * fold.stage.window.taps)
    terms = zip(fold.wirings, fold.buffered, fold.stage.fields, fold.stage.out_fields, strict=True)
    for wirings, digit, operand, total in terms:
        luts += operand.signed * fold.i_width * fold.stage.window.taps
        for tables in (lane.tables for lane in dict.fromkeys(wirings)):
            luts += digit.width * tables.adder_bits + (digit.width - 1) * (tables.bound.bit_length() + 3)
            luts += 3 + (fold.digits > 1) * total.width
            luts += delay(
                total.width, fold.lane_latency - lane_latency(tables, digit.width) + (fold.digits == 1)
            ).lut
    return Cost(luts)


def results(fold: ArrayFold) -> Cost:
    return _credit_fifo(fold, fold.slots * fold.burst, fold.block_results)


def _credit_fifo(
    fold: FormulaFold | ArrayFold | PoolFold | TilePoolFold, depth: int, block: bool = False
) -> Cost:
    return fifo(beat_bits(fold.stage.out_fields, fold.o_width) + 1, depth, block) + Cost(12)


def _array(fold: ArrayFold, family: str) -> Cost:
    sums = zip(fold.stage.terms, fold.stage.out_fields, strict=True)
    drain = sum(field.width for term, field in sums if not term.shared) * fold.o_width * mux(fold.burst)
    total = line_buffer(fold.scan, fold.buffered, fold.block_ring) + Cost(60 + drain) + results(fold)
    if isinstance(fold, DistributedFold):
        return total + _tables(fold)
    assert isinstance(fold, MatrixFold)
    banks = (
        _bank(spec, count, fold.groups_at_once, fold.lane_latency, family) for _, spec, count in fold.banks
    )
    return sum(banks, total + weights(fold))


def _tile_pool(fold: TilePoolFold) -> Cost:
    bits = beat_bits(fold.stage.out_fields, fold.o_width)
    merging = bits * (1.5 * fold.across + 1 + (fold.words <= 3) + (fold.words == 1))
    return (
        ram(bits, fold.entries, fold.block) + Cost(70 + merging) + _credit_fifo(fold, fold.slots, fold.block)
    )


@lru_cache(maxsize=1024)
def _formula(fold: FormulaFold, family: str) -> Cost:
    constants = fold.i_width * sum(fmt.width for fmt in fold.constants)
    lanes = pipeline(fold.schedule, family).times(fold.i_width)
    return lanes + rom(fold.rows, constants, fold.block_rom, fold.stage.arithmetic.loadable) + Cost(20)


@lru_cache(maxsize=1024)
def _answer(fold: AnswerFold, family: str) -> Cost:
    total = in_family(fifo(beat_bits(fold.stage.fields, 1), fold.depth, fold.block), family)
    if decision := fold.decision:
        total += in_family(Cost(_REPLY_LUTS), family) + decision.cost()
        total = sum((stage_cost(formula, family) for formula in decision.formulas.values()), total)
    return total._replace(lut=total.lut * _DECISION_SHARE)


def stage_cost(fold: Fold, family: str) -> Cost:
    match fold:
        case AnswerFold():
            return _answer(fold, family)
        case FormulaFold():
            own = _formula(fold, family) + _credit_fifo(fold, fold.slots)
        case ArrayFold():
            return in_family(_array(fold, family), family, LUT4_PER_ARRAY_LUT6)
        case TilePoolFold():
            own = _tile_pool(fold)
        case PoolFold():
            own = line_buffer(fold.scan, fold.stage.fields, fold.block_ring) + _credit_fifo(fold, fold.slots)
            own += Cost(10 + beat_bits(fold.stage.out_fields, fold.o_width) * 1.2)
        case ConcatFold():
            bits, parts = beat_bits(fold.stage.out_fields, fold.o_width), len(fold.beats)
            own = fifo(bits, fold.slots) + Cost(bits * mux(2 * parts) + 15 * parts)
    return in_family(own, family)


def edge_cost(edge: Edge, family: str) -> Cost:
    total = fifo(beat_bits(edge.fields, edge.i_width), edge.depth, edge.block) if edge.depth else Cost()
    if edge.gathered > edge.i_width:
        total += Cost(20 + 2 * edge.gathered // edge.i_width)
    if edge.gathered > edge.o_width:
        total += Cost(25 + beat_bits(edge.fields, edge.gathered))
    return in_family(total, family)


def total_cost(folding: Folding, family: str) -> Cost:
    """With the ports, the registers and the framing."""
    ends = Cost(_SHELL_LUTS + 2 * (folding.input_bits - 64)) + fifo(1, folding.frames_in_flight)
    ends += Cost(_LOADER_LUTS * folding.reloadable)
    if check := folding.answer.activity:
        ends += activity_cost(check, folding.input.i_width, folding.frames_in_flight)
    edges = (edge_cost(edge, family) for edges in folding.edges for edge in edges)
    return sum((*edges, *(stage_cost(fold, family) for fold in folding.folds)), in_family(ends, family))
