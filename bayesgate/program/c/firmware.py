"""A program as one C99 source and its header, for a microcontroller: `emit-c`.

The parts that are the same for every program are in `device/`, or shared with `bayesgate.inference`. In them,
names that begin with `model_` or `MODEL_` get the program's own prefix.
"""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from string import Template

import numpy as np

from bayesgate.errors import UserError
from bayesgate.files import new_file
from bayesgate.fixed.dataflow import needed
from bayesgate.fixed.graph import Table, Words
from bayesgate.inference import constants, records
from bayesgate.inference.engine import FRESH
from bayesgate.inference.layout import GRID
from bayesgate.inference.library import SHARED_WITH_FIRMWARE
from bayesgate.inference.program import Program
from bayesgate.inference.session import Session, schedule, search_size
from bayesgate.program.c.readings import Reading, distinct, readings
from bayesgate.program.c.real_model import RealModel, constant, with_constants
from bayesgate.program.c.scalar import Scalar, bits, literal
from bayesgate.program.c.writer import function, identifier, indented
from bayesgate.program.passes.proposal_map import MAX_DENSE, support
from bayesgate.program.passes.synthetic_data import trial_data

_FOLDER = Path(__file__).parent / "device"
_PUBLIC = re.compile(
    r"\bMODEL(?=_)|\bmodel(?=_(sampler|status|value|data|example|real|fixed|weight|member|state|series|moments"
    r"|search|machine|expected|ratio|start|update|step|mean|sd|draw)\b)"
)
_PERIOD = 32
_CENTRAL = slice(26, 38)
_SIGNATURE = len("/* A sampler for the posterior of ")
_SEGMENTS = len(GRID) - 1


@dataclass(frozen=True)
class Firmware:
    """Attributes:
    prefix: How its public names begin.
    values: The label of each `model_value`, in order.
    """

    prefix: str
    source: str
    header: str
    readings: dict[str, Reading]
    values: tuple[str, ...]


def write(program: Program, out: Path) -> tuple[Firmware, list[Path]]:
    """Write the source and the header that `out` names, with either ending."""
    firmware, paths = emit(program, out.stem), [out.with_suffix(".c"), out.with_suffix(".h")]
    for path in paths:
        if path.is_file() and not path.read_bytes().startswith(firmware.header.encode()[:_SIGNATURE]):
            raise UserError(
                f"{path} is in the way, and bayesgate did not write it. Choose another name with --out"
            )
    with new_file(paths[0]) as source, new_file(paths[1]) as header:
        source.write_text(firmware.source, encoding="utf-8")
        header.write_text(firmware.header, encoding="utf-8")
    return firmware, paths


def emit(program: Program, name: str) -> Firmware:
    """The text of `name`.c and `name`.h."""
    if len(program.model.parameters) > MAX_DENSE:
        raise UserError(
            f"{program.name} has {len(program.model.parameters)} parameters, and firmware is written for at "
            f"most {MAX_DENSE}. Sample it with `run`"
        )
    if not re.fullmatch(r"[\w .+-]+", name):
        raise UserError(f"C cannot include a header named {name + '.h'!r}. Choose a plainer name with --out")
    return _Emitter(program, name).firmware()


class _Emitter:
    def __init__(self, program: Program, name: str) -> None:
        self._program, self._name = program, name
        self._model, self._graph, self._layout = program.model, program.graph, program.layout
        self._readings = readings(self._model)
        enumerated = not self._layout.axes and len(self._layout.groups) == 1
        self._reals, self._fixed = (
            RealModel(program, self._readings, not enumerated),
            Scalar(self._graph, self._entry),
        )
        session = Session(program)
        self._typical = np.median(session.fit(trial_data(program)).states, axis=0)
        self._gained, self._gain_power = _gain(program, session.words())
        self._labels = (*(p.name for p in self._model.parameters), *(d[0] for d in self._model.derived))
        nodes = [self._graph.nodes[position] for position in self._graph.values]
        # Differences of values, and of knots, must fit too.
        reach = [2 * axis.span for axis in self._layout.axes] + [n.high - n.low for n in nodes]
        ends = [end for node in nodes for end in (node.low, node.high)]
        ends += [end for axis in self._layout.axes for end in (axis.low, axis.high)]
        self._value_bits = bits(min(ends), max(reach + ends))
        self._first_cells = np.cumsum(
            [0, *(math.prod(group.sizes) for group in self._layout.groups)]
        ).tolist()
        self._first_slots = np.cumsum([0, *(1 << group.slot_bits for group in self._layout.groups)]).tolist()

    def firmware(self) -> Firmware:
        prefix = identifier(self._name).lower() or "model"
        facts = {"title": re.sub(r"[^\w .+-]", "_", self._program.name, flags=re.ASCII), "header": "$header"}
        parts = [
            Template(_read("basics.c")).substitute(facts),
            _read("real.c"),
        ]
        parts += [
            _read("words.c"),
            f"typedef int{self._reals.index_bits}_t Index;\n",
            constants.definitions(),
            records.read("model.h"),
        ]
        parts += map(records.read, SHARED_WITH_FIRMWARE if self._reals.searched else SHARED_WITH_FIRMWARE[:1])
        parts.append(self._program_part())
        parts += map(
            _read, ("model.c", "chain.c", "fit.c", "modes.c", "population.c", "monitor.c", "phases.c")
        )

        source, header = with_constants("\n".join(parts)), self._header(facts)
        names = set(re.findall(r"\w+", source + header))
        public = [name for name in names if _PUBLIC.match(name)]
        while prefix != "model" and not names.isdisjoint(_rename(name, prefix) for name in public):
            prefix += "_model"
        source = _rename(source, prefix).replace("$header", f"{self._name}.h")
        return Firmware(prefix, source, _rename(header, prefix), self._readings, self._labels)

    def _header(self, facts: dict[str, str]) -> str:
        graph, each = self._graph, self._readings.values()
        names = [name.upper() for name in distinct(self._labels)]
        tables = [
            f"int{bits(t.low, t.high)}_t {t.name}[{t.length}];" for t in graph.tables if t.source is not None
        ]
        record, size = self._reals.record, self._reals.searched
        tables += [
            f"model_real constants[{record['constants']}];",
            f"int32_t rows[{max(record['loops'], 1)}];",
        ]
        fields = [line for reading in each for line in reading.declarations()]
        weight, threshold = graph.nodes[graph.weight], graph.nodes[graph.threshold]
        example = "\n/* The data that it was emitted with. */\nextern const model_data model_example;\n"
        return Template(_read("sampler.h")).substitute(
            facts,
            first=names[0],
            values=",\n".join(indented(f"MODEL_VALUE_{name}" for name in names)),
            macros="\n".join(line for reading in each for line in reading.macros()),
            fields="\n".join(indented(fields or ["int32_t none; /* The program reads no data. */"])),
            example=example * self._has_example,
            tables="\n".join(indented(tables)),
            parameters=len(self._model.parameters),
            derived=len(self._model.derived),
            axes=len(self._layout.axes),
            gained=sum(self._gained),
            groups=len(self._layout.groups),
            dimensions=graph.dimensions,
            searched=size,
            modes=self._reals.modes,
            follows=int(self._reals.follows),
            search=records.read("search.h"),
            search_memory=search_size(size, self._reals.modes) + 8 * size,
            cells=self._first_cells[-1],
            slots=self._first_slots[-1],
            value_bits=self._value_bits,
            weight_bits=bits(weight.low + min(threshold.low, 0), weight.high + threshold.high),
        )

    @property
    def _has_example(self) -> bool:
        return all(reading.datum.default is not None for reading in self._readings.values())

    def _program_part(self) -> str:
        graph = self._graph
        parts = ["/* ---- The program ---- */\n", *self._descriptions(), _moves(self._program)]
        parts += [
            _array(f"static const {_narrowest(table)} {table.name.upper()}[]", table.content)
            for table in graph.tables
            if table.content
        ]
        if self._has_example:
            lines = [line for reading in self._readings.values() for line in reading.initialiser()]
            parts.append("\n".join(["const model_data model_example = {", *indented(lines or ["0"]), "};\n"]))
        return "\n".join([*parts, *self._reals.definitions(), *self._fixed_functions()])

    def _descriptions(self) -> list[str]:
        layout, parameters = self._layout, self._model.parameters
        places = {
            index: (number, math.prod(group.sizes[place + 1 :]))
            for number, group in enumerate(layout.groups)
            for place, index in enumerate(group.parameters)
        }
        rows = []
        for index, position in enumerate(self._graph.values):
            node = self._graph.nodes[position]
            start = min(max(round(self._typical[index] * 2.0**node.fraction), node.low), node.high)
            rows.append(
                (
                    node.low,
                    node.high,
                    start,
                    node.fraction,
                    parameters[index].integer,
                    *places.get(index, (-1, 0)),
                )
            )
        stood_for = {parameter.stands_for for parameter in parameters}
        required = [index < len(parameters) or label in stood_for for index, label in enumerate(self._labels)]
        parts = [
            f"#define LEAST_THRESHOLD {literal(self._graph.nodes[self._graph.threshold].low)}\n"
            f"#define DIFFERENCE {round(256 * 2.38 / math.sqrt(2 * len(parameters)) * 1.2)}"
            " /* the longest share of a difference that a member steps by, in 256ths */\n",
            _structs("Parameter PARAMETER", rows),
            "/* The values that must converge. */\n" + _array("static const uint8_t REQUIRED[]", required),
        ]
        if layout.axes:
            axes = []
            for axis, gained in zip(layout.axes, self._gained, strict=True):
                least, most = support(parameters[axis.parameter], axis.fraction)
                finer = axis.fraction if parameters[axis.parameter].integer else 0
                axes.append(
                    (
                        axis.low,
                        axis.high,
                        axis.parameter,
                        finer,
                        axis.low == least,
                        axis.high == most,
                        gained,
                        axis.block,
                    )
                )
            tails = [
                round(2**16 * share)
                for share in constants.NORMAL_SHARES[_SEGMENTS // 2 :: -1][: constants.MAX_KNOWN + 1]
            ]
            parts += [
                _structs("Axis AXIS", axes),
                f"#define GAIN_POWER {constant(self._gain_power)}\n\n"
                "/* The normal's tail beyond each knot from the middle one, in units of 2^-16. */\n"
                + _array("static const uint16_t SHARES[MOST_KNOWN + 1]", tails),
            ]
            parts += [
                _array(f"static const uint8_t COLUMNS_{j}[]", layout.columns(j))
                for j in range(len(axes))
                if self._is_sparse(j)
            ]
        if layout.groups:
            cells, slots = self._first_cells, self._first_slots
            parts.append(
                _structs("Group GROUP", zip(cells, np.diff(cells), slots, np.diff(slots), strict=False))
            )
        return parts

    def _fixed_functions(self) -> list[str]:
        graph, fixed = self._graph, self._fixed
        name, roots = fixed.name, [graph.density, graph.broken]
        evaluate = [
            "const uint16_t *point = state->point;",
            *fixed.statements([graph.weight, graph.faults, graph.overflow, *graph.values]),
            *(f"state->values[{index}] = {name(position)};" for index, position in enumerate(graph.values)),
            f"state->weight = {name(graph.weight)};",
            f"state->faults = {name(graph.faults)};",
            f"return {name(graph.overflow)};",
        ]
        read = {*roots, *(a for p in needed(graph.nodes, roots, graph.values) for a in fixed.waits_for(p))}
        density = [
            "(void)s, (void)values;",
            *(
                fixed.assign(position, f"(int{fixed.bits(position)}_t)values[{index}]")
                for index, position in enumerate(graph.values)
                if position in read
            ),
            *fixed.statements(roots, graph.values),
            f"*log_density = {name(graph.density)};",
            f"return {name(graph.broken)};",
        ]
        chance = graph.chance
        threshold = [*fixed.statements([graph.threshold], [chance]), f"return {name(graph.threshold)};"]
        return [
            "/* A point's values, log density among points, and faults. Returns whether it overflowed. */\n"
            + function("HOT int32_t evaluate(const Sampler *s, State *state)", evaluate),
            "/* The part of that from the values to their log density. Returns their faults. */\n"
            + function(
                "APART int32_t fixed_density(const Sampler *s, const fixed *values, int64_t *log_density)",
                density,
            ),
            "/* Minus the log of a uniform number. */\n"
            + function(f"HOT int32_t threshold(int32_t {name(chance)})", threshold),
        ]

    def _is_sparse(self, axis: int) -> bool:
        return 0 < len(self._layout.columns(axis)) <= axis

    def _entry(self, table: Table, index: str) -> str:
        """Firmware fits one shape for all, and it works a width out from two knots."""
        if table.content:
            return f"{table.name.upper()}[{index}]"
        if table.source is not None:
            return f"s->{table.name}[{index}]"
        if table.name.startswith("region_"):
            return f"((void){index}, 0)"
        axes, digits = self._layout.axes, table.name.rpartition("_")[2]
        own = axes[int(digits)] if digits.isdigit() and int(digits) < len(axes) else axes[0] if axes else None
        shapes = self._layout.shapes if own and own.shaped else 1
        segment, entry = (f"{index} % SEGMENTS", f"{index} / {shapes}") if shapes > 1 else (index, index)
        if table.name == "gained":
            return f"AXIS[1 + {entry}].gained"
        if table.name == "gains":
            return f"s->gains[{segment}]" if any(self._gained) else f"((void){index}, GAIN_ONE)"
        kind, _, digits = table.name.rpartition("_")
        j = int(digits)
        narrowed = "(int32_t)" * (bits(table.low, table.high) < self._value_bits)
        match kind:
            case "knots":
                return f"{narrowed}s->knots[{j}][{segment}]"
            case "widths":
                return f"{narrowed}(s->knots[{j}][{segment} + 1] - s->knots[{j}][{segment}])"
            case "log_widths":
                return f"s->log_widths[{j}][{segment}]"
            case "centre":
                return f"{narrowed}s->centres[{j}]"
            case "factor":
                return f"s->factor[ENTRY({j}, {f'COLUMNS_{j}[{entry}]' if self._is_sparse(j) else entry})]"
            case "cells":
                return f"s->cells[{self._first_slots[j]} + {index}]"
        return f"s->{kind}[{self._first_cells[j]} + {index}]"


def _gain(program: Program, words: Words) -> tuple[list[bool], float]:
    """The axes whose spread follows the first, and how steeply: facts more of the model than of its data.

    The log of the gain is a line of the log of the first axis's height above its bound, or else of that axis.
    """
    axes = program.layout.axes
    if not np.any(words.get("gained", ())):
        return [False] * len(axes), 0.0
    shapes = len(words["centre_0"])
    flags = words["gained"].reshape(-1, shapes)
    shape = int(flags.sum(axis=0).argmax())
    knots, widths, gains = (
        words[name].reshape(shapes, -1)[shape, _CENTRAL] for name in ("knots_0", "widths_0", "gains")
    )
    middles = words["centre_0"][shape] + knots + widths / 2
    bounded = axes[0].low == support(program.model.parameters[axes[0].parameter], axes[0].fraction)[0]
    feature = np.log(middles - axes[0].low + 1) if bounded else middles - middles.mean()
    return [False, *map(bool, flags[:, shape])], float(np.polyfit(feature, np.log(gains), 1)[0])


def _moves(program: Program) -> str:
    """One chain cannot afford to stick in a tail, and drawing a few coordinates at a time frees it."""
    count = program.graph.dimensions
    fresh, half, few = ((FRESH, -(-count // parts)) for parts in (1, 2, 4))
    walks = [(move, count) for move in (1, 2, 4, 7)]
    usual = [kind for walk in walks for kind in (fresh, fresh, fresh, few, fresh, fresh, fresh, walk)]
    cautious = [kind for walk in walks for kind in (fresh, few, half, few, fresh, walks[1], few, walk)]
    if count == 1 and not program.layout.axes:
        usual = cautious = [fresh] * _PERIOD
    tables = np.array([schedule(kinds, count)[:_PERIOD] for kinds in (usual, cautious)])
    rows = (tables == FRESH).all(axis=2) @ 2 ** np.arange(_PERIOD)
    return (
        f"#define PERIOD {_PERIOD}\n\n"
        "/* Each coordinate's move in each step: as a rule, and then where fresh points seldom succeed. */\n"
        + _array("static const uint8_t MOVES[2 * PERIOD * DIMENSIONS]", tables.ravel())
        + f"static const uint32_t FRESH_ROWS[2] = {{{rows[0]:#x}, {rows[1]:#x}}};\n"
    )


def _rename(text: str, prefix: str) -> str:
    return _PUBLIC.sub(lambda match: prefix.upper() if match[0].isupper() else prefix, text)


def _read(name: str) -> str:
    return (_FOLDER / name).read_text()


def _narrowest(table: Table) -> str:
    for size in (8, 16):
        if table.low >= -(1 << size - 1) and table.high < 1 << size - 1:
            return f"int{size}_t"
    return f"int{bits(table.low, table.high)}_t"


def _array(declaration: str, words: Iterable[int]) -> str:
    text = ", ".join(str(int(word)) for word in words)
    return "\n".join([f"{declaration} = {{", *indented(textwrap.wrap(text, 110)), "};\n"])


def _structs(declaration: str, rows: Iterable[Iterable[float]]) -> str:
    lines = (f"{{{', '.join(str(int(field)) for field in row)}}}," for row in rows)
    return "\n".join([f"static const {declaration}[] = {{", *indented(lines), "};\n"])
