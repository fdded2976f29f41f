"""The placer's bitstream, beside the one that nextpnr makes by itself from the same netlist."""

import json
import re
from collections import Counter

import pytest
from amaranth import Cat, ClockDomain, Module, Signal, signed
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from bayesgate.errors import UserError
from rtl.arithmetic.delay import delay
from rtl.flow import nextpnr, placer
from rtl.flow.placer.fabric import Fabric, Layer
from rtl.flow.verilog import elaborate

CHIP = nextpnr.Chip("LFE5U-25F", "BG381", "6")
PINS = "".join(
    f'LOCATE COMP "{port}" SITE "{site}";\n' for port, site in (("clock", "G2"), ("i", "M1"), ("o", "L4"))
)


class EveryCell(wiring.Component):
    """Carry chains, multipliers, both kinds of RAM, and flip-flops with their own enables and resets."""

    clock: In(1)
    i: In(1)
    o: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.domains.sync = sync = ClockDomain(reset_less=True)
        m.d.comb += sync.clk.eq(self.clock)
        bits = Signal(32)
        m.d.sync += bits.eq(Cat(self.i, bits))
        word = bits[16:]
        for k, depth in enumerate((16, 1024, 16)):
            m.submodules[f"ram{k}"] = ram = memory.Memory(shape=16, depth=depth, init=[])
            write, read = ram.write_port(), ram.read_port(domain="sync" if depth > 16 else "comb")
            m.d.comb += [write.addr.eq(bits), write.data.eq(word), write.en.eq(bits[k])]
            m.d.comb += read.addr.eq(bits[10:])
            product, total = delay(m, delay(m, read.data).as_signed() * bits[:12]), Signal(signed(30))
            with m.If(bits[20 + k]):
                m.d.sync += total.eq(0)
            with m.Elif(bits[25 + k]):
                m.d.sync += total.eq(total + product)
            word = total[14:]
        m.d.sync += self.o.eq(word.xor())
        return m


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The folders of our route and of nextpnr's own."""
    netlist, folder = nextpnr.synthesise(elaborate(EveryCell(), "top")), tmp_path_factory.mktemp("stock")
    (folder / "top.json").write_bytes(netlist.read_bytes())
    (folder / "top.lpf").write_text(PINS)
    files = ["--json", "top.json", "--lpf", "top.lpf", "--textcfg", "top.config", "--report", "report.json"]
    nextpnr._run("nextpnr_ecp5", [*CHIP.arguments, *files, "--freq", "100", "--timing-allow-fail"], folder)
    return nextpnr.route(netlist, PINS, CHIP, 100, 1), nextpnr.Routed.read(folder, 1)


def settings(routed, pattern):
    return Counter(re.findall(pattern, (routed.folder / "top.config").read_text(), re.MULTILINE))


def test_it_routes_about_as_fast(both):
    ours, stock = both
    assert (ours.resources["dsp"], ours.resources["bram36"]) == (3, 0.5)
    assert ours.resources["ff"] == stock.resources["ff"] and ours.fmax_mhz > 0.9 * stock.fmax_mhz


@pytest.mark.parametrize(
    "pattern",
    [
        r"^enum: (CIB)\.J\w+MUX [01]$",
        r"^enum: (?:MULT18_\d|EBR\d)\.(?!REG_OUTPUT_RST)(.*)$",  # A pair of multipliers shares that one.
        r"^enum: SLICE.\.MODE (CCU2|DPRAM|RAMW)$",
        r"^enum: SLICE.\.REG\d\.(.*)$",
        r"^enum: PIO.\.(.*)$",
    ],
    ids=["unused ports", "blocks", "slices", "flip-flops", "pins"],
)
def test_each_cell_is_set_up_as_nextpnr_would(both, pattern):
    ours, stock = (settings(routed, pattern) for routed in both)
    assert ours and ours == stock


def test_a_design_with_more_cells_than_sites_is_refused():
    fabric = Fabric.read(CHIP.tiles)
    assert [len(fabric.sites(layer).T) for layer in (Layer.MULTIPLIER, Layer.BLOCK_RAM)] == [28, 56]
    cell = {"type": "MULT18X18D", "connections": {}, "port_directions": {}, "attributes": {}}
    packed = json.dumps({"modules": {"top": {"cells": {f"m{k}": cell for k in range(29)}}}})
    with pytest.raises(UserError, match="too large to place"):
        placer.place(packed, CHIP.tiles, 1)
