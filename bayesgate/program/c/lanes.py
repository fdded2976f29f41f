"""The integer graph as C for many chains at once, one in each lane of a vector. `cpu/lanes.h` has its words.

A node of 32 bits is one vector. A node of 64 is two, for the even lanes and for the odd ones, which is how
processors multiply. A comparison is all ones or zero. What is the same in every chain stays a scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from bayesgate.fixed.graph import Graph, Table
from bayesgate.fixed.ops import COMPARISONS, LOGIC, Op
from bayesgate.program.c.scalar import Scalar, bits, literal

_FLAGS = COMPARISONS | LOGIC | {Op.OUTSIDE}
_HALVES = ("even", "odd")


class Lanes(Scalar):
    """Table n is `tables[2 n]`, with the high halves of its words in `tables[2 n + 1]` if they need 64 bits.

    Args:
        varies: For each node, whether it differs between chains.
    """

    def __init__(self, graph: Graph, varies: Sequence[bool]) -> None:
        super().__init__(graph, self._table_entry)
        self._varies = varies
        self._numbers = {table.name: number for number, table in enumerate(graph.tables)}

    def load(self, position: int, slot: int) -> list[str]:
        """Read a node from the state, where a number of 64 bits takes two slots, low half first."""
        if self.bits(position) == 32:
            return self._declare(position, [f"{'-' * self._is_flag(position)}state[{slot}]"])
        return self._declare(position, [f"pair_{half}(state[{slot}], state[{slot + 1}])" for half in _HALVES])

    def store(self, position: int, slot: int, size: int) -> list[str]:
        lines = [f"state[{slot}] = {self._as(position, 32)[0]};"]
        if size == 64:
            even, odd = self._as(position, 64)
            lines.append(f"state[{slot + 1}] = join({even} >> 32, {odd} >> 32);")
        return lines

    def define(self, position: int) -> list[str]:
        if not self._varies[position]:
            return super().define(position)
        node = self._graph.nodes[position]
        if node.op == Op.PICK and not self._varies[node.args[0]]:
            options = [] if self.fixed_options(position) else self._option_arrays(position)
            chosen = [f"options_{part}[{self.name(node.args[0])}]" for part in self._parts(position)]
            return options + self._declare(position, chosen)
        parts = self._operation(position)
        if len(parts) > len(self._parts(position)):
            parts = [f"join({parts[0]}, {parts[1]})"]
        return self._declare(position, parts)

    def before_loop(self, position: int) -> list[str]:
        if not self._varies[position]:
            return super().before_loop(position)
        node, size, parts = self._graph.nodes[position], self.bits(position), self._parts(position)
        if node.op == Op.SUM:
            return [f"v{size} {part} = all{size}(0);" for part in parts]
        if node.op == Op.PREVIOUS:
            first = self._as(node.args[0], size)
            return [f"v{size} carried_{part} = {value};" for part, value in zip(parts, first, strict=True)]
        hoisted = node.op == Op.PICK and not self._varies[node.args[0]] and self.fixed_options(position)
        return self._option_arrays(position) if hoisted else []

    def after_row(self, position: int) -> list[str]:
        if not self._varies[position]:
            return super().after_row(position)
        node = self._graph.nodes[position]
        form, source = ("{} += {};", node.args[0]) if node.op == Op.SUM else ("carried_{} = {};", node.value)
        return list(map(form.format, self._parts(position), self._as(source, self.bits(position))))

    def _table_entry(self, table: Table, index: str) -> str:
        low, high = (f"tables[{2 * self._numbers[table.name] + half}][{index}]" for half in (0, 1))
        return low if bits(table.low, table.high) == 32 else f"pair({low}, {high})"

    def _is_flag(self, position: int) -> bool:
        return self._varies[position] and self._graph.nodes[position].op in _FLAGS

    def _parts(self, position: int) -> list[str]:
        name = self.name(position)
        return [name] if self.bits(position) == 32 else [f"{name}_{half}" for half in _HALVES]

    def _declare(self, position: int, values: Sequence[str]) -> list[str]:
        pairs = zip(self._parts(position), values, strict=True)
        return [f"const v{self.bits(position)} {part} = {value};" for part, value in pairs]

    def _as(self, position: int, size: int) -> list[str]:
        """A node's number, as one vector of 32 bits or as two of 64."""
        if not self._varies[position]:
            return [f"all{size}({self.name(position)})"] * (size // 32)
        parts = [f"(-{part})" if self._is_flag(position) else part for part in self._parts(position)]
        if size == self.bits(position):
            return parts
        return [f"{half}({parts[0]})" for half in _HALVES] if size == 64 else [f"join({', '.join(parts)})"]

    def _flag(self, position: int) -> str:
        return self.name(position) if self._is_flag(position) else f"(-{self._as(position, 32)[0]})"

    def _option_arrays(self, position: int) -> list[str]:
        size = self.bits(position)
        columns = zip(*(self._as(arg, size) for arg in self._graph.nodes[position].args[1:]), strict=True)
        return [
            f"const v{size} options_{part}[] = {{{', '.join(column)}}};"
            for part, column in zip(self._parts(position), columns, strict=True)
        ]

    def _operation(self, position: int) -> list[str]:
        node, size = self._graph.nodes[position], self.working_bits(position)
        n = node.value
        match node.op:
            case Op.PREVIOUS:
                return [f"carried_{part}" for part in self._parts(position)]
            case Op.LOOKUP:
                index, length = self._as(node.args[0], 32)[0], self._graph.nodes[node.args[0]].high + 1
                low, high = (f"lookup(tables[{2 * n + half}], {index}, {length})" for half in (0, 1))
                return [low] if size == 32 else [f"pair_{half}({low}, {high})" for half in _HALVES]
            case Op.AND | Op.OR:
                return [(" & " if node.op == Op.AND else " | ").join(map(self._flag, node.args))]
            case Op.NOT:
                return [f"~{self._flag(node.args[0])}"]
            case Op.SELECT:
                flag = self._flag(node.args[0])
                flags = [flag] if size == 32 else [f"{half}({flag})" for half in _HALVES]
                options = (self._as(arg, size) for arg in node.args[1:])
                return list(map("CHOOSE({}, {}, {})".format, flags, *options))
            case Op.MUL if size == 64 and all(self.bits(arg) == 32 for arg in node.args):
                a, b = (self._as(arg, 32)[0] for arg in node.args)
                if self.bits(position) == 32 and n <= 32:
                    return [f"scaled_product({a}, {b}, {n})"]
                return [f"floor_shift(product_{half}({a}, {b}), {min(n, 63)})" for half in _HALVES]
        return list(map(self._form(position, size), *(self._as(arg, size) for arg in node.args)))

    def _form(self, position: int, size: int) -> Callable[..., str]:
        """How to write an operation whose arguments and result are all vectors of one size."""
        node = self._graph.nodes[position]
        n, source = node.value, self._graph.nodes[node.args[0]]

        def every(value: int) -> str:
            return f"all{size}({literal(value)})"

        match node.op:
            case Op.CLAMP:
                form = f"max{size}({{}}, {every(node.low)})" if source.low < node.low else "{}"
                return (f"min{size}({form}, {every(node.high)})" if source.high > node.high else form).format
            case Op.OUTSIDE if source.low < n[0] and source.high > n[1]:
                return f"(u{size})({{}} - {every(n[0])}) > (u{size})({every(n[1])} - {every(n[0])})".format
            case Op.OUTSIDE:
                return (f"{{}} < {every(n[0])}" if source.low < n[0] else f"{{}} > {every(n[1])}").format
            case Op.PICK:
                return lambda index, *options: " | ".join(
                    f"(({index} == {every(k)}) & {option})" for k, option in enumerate(options)
                )
            case Op.MUL:
                return f"({{}} * {{}}) >> {min(n, size - 1)}".format
            case Op.SHIFT:
                return (f"{{}} << {n}" if n > 0 else f"{{}} >> {min(-n, size - 1)}").format
            case Op.MASK:
                return f"{{}} & {every((1 << n) - 1)}".format
            case Op.LENGTH:
                return f"{size} - leading_zeros{size}({{}})".format
            case Op.NORMALISE:
                return f"(v{size})((u{size})({{}} << ({size} - {{}})) >> {size - n})".format
            case Op.MIN | Op.MAX:
                return f"{node.op}{size}({{}}, {{}})".format
        sign = {Op.ADD: "+", Op.SUB: "-", Op.SHR: ">>", Op.LT: "<", Op.EQ: "=="}[node.op]
        return f"{{}} {sign} {{}}".format
