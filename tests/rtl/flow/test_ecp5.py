"""The netlist that goes to nextpnr, run cell by cell."""

import json
from collections import Counter, defaultdict
from functools import cache

import numpy as np
from amaranth import Module, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from rtl.arithmetic.delay import delay
from rtl.flow import ecp5, nextpnr
from rtl.flow.verilog import elaborate

WIDE = 3 * ecp5.MOST_LOADS


class Products(wiring.Component):
    """A product between registers, a wide one straight from its result, and a bit that masks a word."""

    a: In(signed(14))
    b: In(signed(9))
    word: In(WIDE)
    twice: Out(signed(32))
    masked: Out(WIDE)

    def elaborate(self, platform):
        m = Module()
        once = delay(m, delay(m, self.a) * delay(m, self.b))
        m.d.comb += [
            self.twice.eq(delay(m, once * delay(m, self.b, 2))),
            self.masked.eq(delay(m, self.word ^ delay(m, self.a[0], 2).replicate(WIDE))),
        ]
        return m


@cache
def netlist():
    return json.loads(nextpnr.synthesise(elaborate(Products(), "top")).read_bytes())["modules"]["top"]


class Cells:
    """LUTs, carry chains, flip-flops with no enable or reset, and multipliers with their registers."""

    def __init__(self, module):
        self.ports, self.cells, self.state = module["ports"], module["cells"], defaultdict(int)
        self.drivers = {
            bit: (name, port)
            for name, cell in self.cells.items()
            for port, bits in cell["connections"].items()
            for bit in bits
            if cell["port_directions"][port] == "output"
        }

    def word(self, bits, sign=False):
        value = sum(self.bit(bit) << place for place, bit in enumerate(bits))
        return value - (value >> len(bits) - 1 << len(bits)) * sign

    def bit(self, bit):
        if bit not in self.drivers:
            return self.inputs.get(bit, int(bit == "1"))
        name, port = self.drivers[bit]
        cell = self.cells[name]
        if cell["type"] == "LUT4":
            return int(
                cell["parameters"]["INIT"][~self.word([cell["connections"][pin][0] for pin in "ABCD"])]
            )
        if cell["type"] == "TRELLIS_FF":
            return self.state[name, "Q"]
        if cell["type"] == "CCU2C":
            return self.carry(cell)[port]
        return self.staged(name, "OUTPUT") >> int(port[1:]) & 1

    def carry(self, cell):
        pins, found = cell["connections"], {"COUT": self.word(cell["connections"]["CIN"])}
        for half in "01":
            table, index = cell["parameters"][f"INIT{half}"], self.word([pins[p + half][0] for p in "ABCD"])
            passes, carried = int(table[~index]), found["COUT"]
            found |= {f"S{half}": passes ^ carried, "COUT": carried if passes else int(table[~(index & 3)])}
        return found

    def staged(self, name, stage):
        registered = self.cells[name]["parameters"].get(f"REG_{stage}_CLK") == "CLK0"
        return self.state[name, stage] if registered else self.coming(name, stage)

    def coming(self, name, stage):
        pins = self.cells[name]["connections"]
        if stage == "Q":
            return self.bit(pins["DI"][0])
        if stage == "OUTPUT":
            return self.staged(name, "INPUTA") * self.staged(name, "INPUTB")
        return self.word(
            [pins[f"{stage[-1]}{k}"][0] for k in range(18)], self.word(pins[f"SIGNED{stage[-1]}"])
        )

    def cycle(self, **inputs):
        pins = ((enumerate(self.ports[name]["bits"]), value) for name, value in inputs.items())
        self.inputs = {bit: value >> place & 1 for bits, value in pins for place, bit in bits}
        outputs = self.word(self.ports["twice"]["bits"], True), self.word(self.ports["masked"]["bits"])
        stages = {"TRELLIS_FF": ["Q"], "MULT18X18D": ["INPUTA", "INPUTB", "OUTPUT"], "LUT4": [], "CCU2C": []}
        held = [(name, stage) for name, cell in self.cells.items() for stage in stages[cell["type"]]]
        self.state = {each: self.coming(*each) for each in held}
        return outputs


def test_every_cycle_keeps_its_values():
    rng, cells = np.random.default_rng(0), Cells(netlist())
    a, b = rng.integers(-256, 256, (2, 12)).tolist()
    words = [int.from_bytes(rng.bytes(WIDE // 8)) for _ in a]
    found = [cells.cycle(a=x, b=y, word=word) for x, y, word in zip(a, b, words, strict=True)]
    assert found[3:] == [
        (a[t] * b[t] ** 2, words[t + 2] ^ (a[t] & 1) * (2**WIDE - 1)) for t in range(len(a) - 3)
    ]


def test_multipliers_use_their_own_registers():
    multipliers = (cell for cell in netlist()["cells"].values() if cell["type"] == "MULT18X18D")
    used = sorted(sorted(cell["parameters"]) for cell in multipliers)
    assert used == [["REG_INPUTA_CLK", "REG_INPUTB_CLK", "REG_OUTPUT_CLK"], *[["REG_OUTPUT_CLK"]] * 2]


def test_no_register_has_many_loads():
    cells = netlist()["cells"].values()
    pins = (bit for cell in cells if cell["type"] == "LUT4" for p in "ABCD" for bit in cell["connections"][p])
    loads = Counter(bit for bit in pins if not isinstance(bit, str))
    assert max(loads.values()) == ecp5.MOST_LOADS
