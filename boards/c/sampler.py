"""The constants and tables of a sampler's C driver. The search, the fit and the verdict are the library's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from bayesgate.fixed.graph import WORD_BITS
from bayesgate.host.sampler.core import SUM_WORDS, SamplerClient
from bayesgate.host.sampler.frames import Control, SamplerRegister
from bayesgate.inference import library
from bayesgate.inference.engine import MAX_CHAINS, MAX_MOVES
from bayesgate.inference.program import Program
from boards.c.text import defines, members, string
from boards.driver.registers import BURST_BEATS
from boards.folder import Folder


class SamplerPart:
    """Implements `boards.c.emit.Part`."""

    headers: Sequence[str] = ("bayesgate.h",)

    def __init__(self, build: Folder) -> None:
        self._program = program = Program.load(build.path)
        longest = max(MAX_CHAINS, MAX_MOVES, *(table.length for table in program.graph.tables))
        self.ring_beats = 2 * (longest + BURST_BEATS * program.graph.beats_per_draw)

    def layout(self) -> Iterator[str]:
        model = self._program.model
        values = [*(parameter.name for parameter in model.parameters), *(name for name, *_ in model.derived)]
        yield defines(members("CORE_REGISTER", SamplerRegister))
        yield "/* The places of the data, and of the values: first the parameters, then the derived ones. */"
        yield _enumeration("CORE_DATUM", (datum.name for datum in model.data), "CORE_DATA")
        yield _enumeration("CORE_VALUE", values, "CORE_VALUES")
        yield (
            "static inline const char *core_value_name(int32_t value) {\n"
            f"    static const char *const names[] = {{{', '.join(map(string, values))}}};\n"
            '    return value >= 0 && value < CORE_VALUES ? names[value] : "";\n}\n'
        )

    def tables(self) -> Iterator[str]:
        graph = self._program.graph
        sizes = {"WORD_BITS": WORD_BITS, "SUM_WORDS": SUM_WORDS, "TABLES": len(graph.tables)}
        sizes |= {"PARAMETERS": len(graph.values), "BEATS_PER_DRAW": graph.beats_per_draw}
        yield defines(sizes | members("CONTROL", Control)) + f"#define PATIENCE {SamplerClient.patience!r}\n"
        yield "static void unpack(const uint64_t *draw, double *values, size_t stride) {\n    (void)stride;"
        for number, (position, (beat, bit)) in enumerate(zip(graph.values, graph.packing, strict=True)):
            node = graph.nodes[position]
            # A 32-bit ARM turns only a 32-bit integer into a double in one instruction.
            kind = "int" if node.low < 0 else "uint"
            top = f"({kind}64_t)(draw[{beat}] << {64 - bit - node.width})"
            whole = f"({kind}{32 if node.width <= 32 else 64}_t)({top} >> {64 - node.width})"
            yield f"    values[{number} * stride] = (double){whole};"
        yield "}\n"

    def library(self, symbol: str) -> dict[str, str]:
        return library.sources(self._program, symbol)


def _enumeration(prefix: str, names: Iterable[str], count: str) -> str:
    """`theta[0]` becomes `PREFIX_theta_0`. A name that is taken gets underscores after it."""
    identifiers: dict[str, None] = {}
    for name in names:
        identifier = f"{prefix}_{re.sub(r'[^A-Za-z0-9_]+', '_', name.replace(']', ''))}"
        while identifier in identifiers:
            identifier += "_"
        identifiers[identifier] = None
    return "enum {\n" + "".join(f"    {identifier},\n" for identifier in identifiers) + f"    {count}\n}};\n"
