"""The real-valued model for firmware: its routines as constants, and the functions that reach its data."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Mapping

from bayesgate.inference import records
from bayesgate.inference.assembly import Assembler
from bayesgate.inference.constants import Terrain
from bayesgate.inference.description import model_record
from bayesgate.inference.program import Program
from bayesgate.program.c.readings import Reading, refusal
from bayesgate.program.c.scalar import bits, literal
from bayesgate.program.c.writer import function

_MODES = {Terrain.CONCAVE: 0, Terrain.SMOOTH: 4, Terrain.RUGGED: 12}
"""The most modes that are kept of one block."""


def constant(value: float) -> str:
    """A number in the layout of `device/real.c`."""
    (word,) = struct.unpack("<Q", struct.pack("<d", value))
    return f"UINT64_C(0x{word:016X})" if word else "0"


def with_constants(text: str) -> str:
    """C in which each REAL(number) is spelt out, so that the compiler meets no floating point."""
    return re.sub(
        r"\bREAL\(([-+.\de]+)\)", lambda match: f"{constant(float(match[1]))} /* {match[1]} */", text
    )


class RealModel:
    """Attributes:
    record: Its `Model`.
    searched: The size of the greatest block that could have several modes, or 0.
    follows: Whether that block has every parameter, and they are all real.
    """

    def __init__(self, program: Program, readings: Mapping[str, Reading], searches: bool) -> None:
        self._model, self._readings = program.model, readings
        assembler = Assembler(program.model, keep_columns=False)
        self._tables = [(assembler.column(t.source), t) for t in program.graph.tables if t.source is not None]
        self.record = model_record(program.model, assembler)
        doubtful = [
            block for block in self.record["blocks"] if searches and block["terrain"] != Terrain.CONCAVE
        ]
        self.searched = max((block["size"] for block in doubtful), default=0)
        self.modes = max((_MODES[block["terrain"]] for block in doubtful), default=0)
        self.follows = any(block["reals"] == len(program.model.parameters) for block in doubtful)

    @property
    def index_bits(self) -> int:
        routines = [
            self.record["reduce"],
            self.record["derive"],
            *(b["routine"] for b in self.record["blocks"]),
        ]
        most = max(map(max, routines))
        return 8 if most < 2**7 else 16 if most < 2**15 else 32

    def definitions(self) -> list[str]:
        blocks = self.record["blocks"]
        quick = len(blocks) == 1 and blocks[0]["terrain"] == Terrain.SMOOTH and not self._model.conditions
        return [
            f"#define REGISTERS {self.record['registers']}\n#define QUICK {int(quick)}\n",
            records.to_c("Model", self.record, "static const Model DESCRIPTION", constant),
            function("static model_status check_readings(const model_data *data)", self._checks()),
            self._by_datum("static int32_t datum_length(const Machine *m, int32_t number)", "", self._length),
            self._by_datum(
                "static real datum(const Machine *m, int32_t number, int32_t row, int32_t column)",
                ", (void)row, (void)column",
                self._element,
            ),
            function(
                "static void put_column(Machine *m, int32_t number, int32_t row, real value)", self._fill()
            ),
            function("OPTIONAL int follow_data(model_data *old, const model_data *data)", self._nearness()),
        ]

    def _checks(self) -> list[str]:
        lines = ["(void)data;", *(line for reading in self._readings.values() for line in reading.checks())]
        for datum in self._model.data:
            if datum.counts and datum.used and datum.bounded:
                count = self._readings[datum.counts].count
                lines += refusal(
                    f"{count} < {literal(int(datum.low))} || {count} > {literal(int(datum.high))}"
                )
        return [*lines, "return MODEL_NOT_YET;"]

    def _nearness(self) -> list[str]:
        """Whether the data are near the old ones. If not, they replace those."""
        lines = ["int near = 1;", "(void)old, (void)data;"]
        copies: list[str] = []
        for reading in self._readings.values():
            tests, copy = reading.nearness()
            lines, copies = lines + tests, copies + copy
        return (
            [*lines, "if (near)", "    return 1;", *copies, "return 0;"]
            if self.follows
            else [*lines[1:2], "return 0;"]
        )

    def _by_datum(self, signature: str, unused: str, expression: Callable[[str, str | None], str]) -> str:
        lines = [
            "const model_data *data = ((const Sampler *)m->owner)->data;",
            f"(void)data, (void)number{unused};",
        ]
        for number, datum in enumerate(self._model.data):
            if datum.used and (text := expression(datum.name, datum.counts)):
                lines += [f"if (number == {number})", f"    return {text};"]
        return function(signature, [*lines, "return 0;"])

    def _length(self, name: str, counted: str | None) -> str:
        return self._readings[name].count if not counted and self._readings[name].datum.shape else ""

    def _element(self, name: str, counted: str | None) -> str:
        if counted:
            return f"whole({self._readings[counted].count})"
        reading = self._readings[name]
        sizes = list(
            zip(
                ("row", "column"),
                [reading.count, *reading.datum.shape[1:]][: len(reading.datum.shape)],
                strict=False,
            )
        )
        place = "".join(f"[{index}]" for index, _ in sizes)
        value = f"from_fixed(data->{reading.field}{place}, {reading.fraction})"
        inside = " && ".join(f"{index} >= 0 && {index} < {size}" for index, size in sizes)
        return f"{inside} ? {value} : 0" if sizes else value

    def _fill(self) -> list[str]:
        lines = ["Sampler *s = (Sampler *)m->owner;", "(void)s, (void)number, (void)row, (void)value;"]
        for number, table in self._tables:
            word = f"table_word(s, value, {table.fraction}, {literal(table.low)}, {literal(table.high)})"
            lines += [
                f"if (number == {number})",
                f"    s->{table.name}[row] = (int{bits(table.low, table.high)}_t){word};",
            ]
        return lines
