"""How firmware holds a program's data: fixed-point readings in a struct, and the macros that make them."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayesgate.errors import UserError
from bayesgate.inference.model import Model
from bayesgate.inference.observations import Datum
from bayesgate.program.c.scalar import literal
from bayesgate.program.c.writer import identifier

_HEADROOM = 8
"""How far beyond the values at hand a reading may go, where the program declares no bounds."""
_LEAST_BITS = 20
"""Readings take 64 bits if 32 would not resolve their range so finely."""
# The keywords of C and C++, and the macros that compilers and Arduino's headers define in lower case.
_RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export extern
    false float for friend goto if inline int int32_t int64_t linux long mutable namespace new noexcept
    not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual void
    volatile wchar_t while xor xor_eq""".split()  # noqa: SIM905
)


def distinct(labels: Iterable[str]) -> list[str]:
    """A C name in lower case for each label. None is another's, with or without `_count`."""
    names: list[str] = []
    taken = set(_RESERVED)
    for label in labels:
        name = base = identifier(label).lower() or "value"
        while name in taken or f"{name}_count" in taken:
            name = f"{base}_{len(taken)}"
            taken.add(str(len(taken)))
        names.append(name)
        taken |= {name, f"{name}_count"}
    return names


@dataclass(frozen=True)
class Reading:
    """A datum as a field of `bits` bits, in units of 2^-`fraction`."""

    datum: Datum
    field: str
    bits: int
    fraction: int

    @classmethod
    def of(cls, datum: Datum, field: str) -> Reading:
        own = np.asarray(0.0 if datum.default is None else datum.default)
        reach = max(-datum.low, datum.high) if datum.bounded else _HEADROOM * (np.abs(own).max() or 1.0)
        top = math.frexp(reach)[1]
        if datum.integer and top > 61:
            raise UserError(f"Data '{datum.name}' is too large for an integer of 64 bits. Declare it Real")
        if datum.integer:
            return cls(datum, field, 32 if top <= 30 else 64, 0)
        spread = min(np.ptp(own) or math.inf, datum.high - datum.low or math.inf, reach or 1.0)
        bits = 32 if spread * 2.0 ** (30 - top) >= 2**_LEAST_BITS else 64
        return cls(datum, field, bits, bits - 2 - top)

    @property
    def limit(self) -> int:
        """What a value that does not fit becomes."""
        return 1 << (self.bits - 2)

    @property
    def count(self) -> str:
        return f"data->{self.field}_count"

    def whole(self, values: object) -> np.ndarray:
        return np.rint(np.asarray(values) * 2.0**self.fraction).astype(np.int64)

    def macros(self) -> list[str]:
        name, kind, unit = self.field.upper(), f"(int{self.bits}_t)", repr(2.0**self.fraction)
        return [
            *[f"#define MODEL_MAX_{name} {size}" for size in self.datum.shape[:1]],
            f"#define MODEL_SCALE_{name}(value) "
            f"({kind}MODEL_ROUNDED((value) * {unit}, {float(self.limit)!r}))",
            f"#define MODEL_RATIO_{name}(numerator, denominator) \\",
            f"    ({kind}model_ratio(numerator, denominator, {self.fraction}, {literal(self.limit)}))",
        ]

    def declarations(self) -> list[str]:
        sizes = [f"[MODEL_MAX_{self.field.upper()}]", *(f"[{size}]" for size in self.datum.shape[1:])]
        low, high = (end / 2.0**self.fraction for end in self._bounds())
        note = f"/* from {low:.6g} to {high:.6g}, in units of 2^{-self.fraction} */"
        if not self.datum.shape:
            return [f"int{self.bits}_t {self.field}; {note}"]
        return [f"int32_t {self.field}_count;", f"int{self.bits}_t {self.field}{''.join(sizes)}; {note}"]

    def initialiser(self) -> list[str]:
        values = self.whole(self.datum.default)
        text = str(values.tolist()).replace("[", "{").replace("]", "}")
        return textwrap.wrap(f"{len(values)}, {text}," if self.datum.shape else f"{text},", 110)

    def checks(self) -> list[str]:
        """Statements that refuse a count or a value outside its bounds."""
        shape, (low, high) = self.datum.shape, self._bounds()
        value = f"data->{self.field}" + "".join(["[i]", "[k]"][: len(shape)])
        lines = refusal(f"{value} < {literal(low)} || {value} > {literal(high)}")
        for index, end in reversed([*zip("ik", [self.count, *shape[1:]] if shape else [], strict=False)]):
            lines = [
                f"for (int32_t {index} = 0; {index} < {end}; {index}++)",
                *(f"    {line}" for line in lines),
            ]
        return [*refusal(f"{self.count} < 1 || {self.count} > {shape[0]}"), *lines] if shape else lines

    def nearness(self) -> tuple[list[str], list[str]]:
        """Statements that clear `near` unless `data` is near `old`, as in `inference/c/stream.c`, and ones
        that copy it there.
        """
        shape = self.datum.shape
        old, new = (
            f"{name}->{self.field}" + "".join(["[i]", "[k]"][: len(shape)]) for name in ("old", "data")
        )
        loops = "".join(
            f"for (int32_t {index} = 0; {index} < {end}; {index}++) "
            for index, end in zip("ik", [self.count, *shape[1:]] if shape else [], strict=False)
        )
        first = f"old->{self.field}" + "[0]" * len(shape)
        several = f"{self.count} * {math.prod(shape[1:])} > 1" if shape else "0"
        tests = [
            *[f"near &= old->{self.field}_count == {self.count};"] * bool(shape),
            "if (near) {",
            f"    int64_t low = {several} ? {first} : 0, high = low;",
            f"    {loops}low = {old} < low ? {old} : low, high = {old} > high ? {old} : high;",
            "    const int64_t reach = (high - low) / NEAR_SHARE;",
            f"    {loops}near &= {new} >= {old} - reach && {new} <= {old} + reach;",
            "}",
        ]
        return tests, [*[f"old->{self.field}_count = {self.count};"] * bool(shape), f"{loops}{old} = {new};"]

    def _bounds(self) -> tuple[int, int]:
        most = self.limit - 1
        low, high = (
            min(max(end * 2.0**self.fraction, -most), most) for end in (self.datum.low, self.datum.high)
        )
        return (math.ceil(low), math.floor(high)) if self.datum.integer else (round(low), round(high))


def refusal(condition: str, status: str = "DATA_OUT_OF_BOUNDS") -> list[str]:
    return [f"if ({condition})", f"    return MODEL_{status};"]


def readings(model: Model) -> dict[str, Reading]:
    """The fields, by the names of their data. A datum that is the length of another has none of its own."""
    counted = {datum.counts for datum in model.data if datum.used}
    kept = [datum for datum in model.data if (datum.used or datum.name in counted) and not datum.counts]
    fields = distinct(datum.name for datum in kept)
    return {datum.name: Reading.of(datum, field) for datum, field in zip(kept, fields, strict=True)}
