"""The folds worth considering for each stage, given the cycles that a frame may take."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product

from bayesgate.network.model import INPUT
from bayesgate.network.quantise.formula import Extent, Formula
from bayesgate.network.quantise.stages import Answer, Concatenation, Matrix, Pooling, Stage
from rtl.arithmetic.memory import Rom
from rtl.network.answer import AnswerFold
from rtl.network.array_candidates import array_folds, divisors, table_folds
from rtl.network.folds import Fold
from rtl.network.formula import FormulaFold
from rtl.network.joins import ConcatFold
from rtl.network.layout import port_width
from rtl.network.pixels import reads_every_pixel, side_by_side
from rtl.network.pooling import PoolFold, TilePoolFold, tiles
from rtl.network.timing import tail
from rtl.plan import Budget

_WORTH_HURRYING = 1 / 8
"""A layer adds much to the latency if this share of its work has to wait for the end of its input."""
_HURRIED = (1.4, 2, 4, 8, 16)


class TooSlow(Exception):
    """A stage cannot take so few cycles at any price."""

    def __init__(self, name: str) -> None:
        self.name = name


def candidates(stages: Sequence[Stage], cycles: int, budget: Budget, hurry: bool = False) -> list[list[Fold]]:
    """For each stage, folds of at most `cycles`, all with one `o_width`. With `hurry`, faster ones as well.

    Each stream gets the narrowest width that carries a frame in time. A width divides the channels, or is a
    whole number of pixels.
    """
    several = all(reads_every_pixel(stage) for stage in stages if isinstance(stage, Matrix | Pooling))
    given, options = {INPUT: port_width(stages, budget.input_bits)}, []
    for index, stage in enumerate(stages):
        if isinstance(stage, Answer):
            widths = [1]
        elif isinstance(stage, Concatenation):
            elements = math.prod(stage.out_shape)
            widths = [width for width in divisors(math.gcd(*stage.channels)) if elements <= width * cycles]
        else:
            widths = _widths(_streamed_as(stages, index), cycles, several)
        # A width that divides the source's takes the least hardware to make.
        widths.sort(key=lambda width: given[stage.sources[0]] % width > 0)
        each = (list(_folds(stage, width, cycles, budget, several, hurry)) for width in widths)
        if (folds := next(filter(None, each), None)) is None:
            raise TooSlow(stage.name)
        options.append(folds)
        given[index] = folds[0].o_width
    return options


def _streamed_as(stages: Sequence[Stage], index: int) -> Extent:
    """A formula on the input goes by its reader's shape, since a dense layer takes more than a grey pixel."""
    stage = stages[index]
    if isinstance(stage, Formula) and all(source == INPUT for source in stage.sources):
        reader = next(later for later in stages if index in later.sources)
        return stage.shape if isinstance(reader, Concatenation) else reader.shape
    return stage.shape


def _widths(shape: Extent, cycles: int, several_pixels: bool) -> list[int]:
    pixels = divisors(shape[1])[1:] if several_pixels else []
    widths = (*divisors(shape[2]), *(shape[2] * count for count in pixels))
    return [width for width in widths if math.prod(shape) <= width * cycles]


def _folds(
    stage: Stage, width: int, cycles: int, budget: Budget, several: bool, hurry: bool
) -> Iterator[Fold]:
    match stage:
        case Formula():
            yield from _formula_folds(stage, width, cycles, budget.family)
        case Pooling():
            yield from _pool_folds(stage, width, cycles)
        case Concatenation():
            yield ConcatFold(stage, width)
        case Answer():
            ways = product(sorted({cycles, *((1,) if hurry else ())}), (False, True))
            folds = (AnswerFold(stage, period, logic, budget.family) for period, logic in ways)
            yield from (fold for fold in folds if fold.cycles <= cycles)
        case Matrix():
            o_width = next(iter(_widths(stage.out_shape, cycles, several)), None)
            if o_width and (wide := _wide_enough(stage, width, o_width)):
                arrays = list(array_folds(wide, width, o_width, cycles, budget))
                yield from arrays
                # Tables take each pixel in as many steps as digits, which a stride makes the slower side.
                if several and wide.window.stride[1] > 1 and (paired := side_by_side(stage, 1)):
                    yield from table_folds(paired, o_width, cycles, budget)
                if hurry and arrays and tail(arrays[0]) >= _WORTH_HURRYING:
                    slowest = max(fold.scan.reads for fold in arrays)
                    for factor in _HURRIED:
                        yield from array_folds(wide, width, o_width, int(slowest / factor), budget)


def _wide_enough(stage: Matrix, i_width: int, o_width: int) -> Matrix | None:
    """The stage, with as many pixels side by side as beats of these widths need."""
    if i_width <= stage.shape[2] and o_width <= stage.outputs:
        return stage
    wide = (side_by_side(stage, pixels) for pixels in divisors(stage.out_shape[1]))
    return next((s for s in wide if s and s.shape[2] % i_width == 0 and s.outputs % o_width == 0), None)


def _formula_folds(stage: Formula, width: int, cycles: int, family: str) -> Iterator[FormulaFold]:
    slowest = min(max(stage.products, 1), cycles // FormulaFold(stage, width).cycles)
    for interval, logic, block in product(range(1, slowest + 1), (False, True), (False, True)):
        fold = FormulaFold(stage, width, interval, logic, block, family)
        if fold.rows <= Rom.deepest(block) and (fold.constants or not block):
            yield fold


def _pool_folds(stage: Pooling, width: int, cycles: int) -> Iterator[PoolFold | TilePoolFold]:
    tiled = TilePoolFold(stage, width)
    if tiles(stage) and tiled.across in (tiled.pixels, stage.window.kernel[1]):
        yield from (TilePoolFold(stage, width, block) for block in (False, True))
        return
    for word in divisors(stage.shape[2]):
        if word % width == 0 and PoolFold(stage, width, word).cycles <= cycles:
            yield from (PoolFold(stage, width, word, block) for block in (False, True))
            return
