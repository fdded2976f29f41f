"""One synthesis of units whose size and depth can be worked out by hand."""

import numpy as np
import pytest
from amaranth import Cat, ClockDomain, Instance, Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from bayesgate.fixed.formats import Format
from rtl.arithmetic.dot import Dot, DotSpec
from rtl.flow.yosys import Resources, synthesise
from rtl.plan import Budget
from tests.rtl.cores import Lanes

CHAIN = 9
LANE = DotSpec(Format(17), Format(8), 127, Format(32), count=9)


class Gate(wiring.Component):
    i: In(2)
    o: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(self.i.xor())
        return m


class Chain(wiring.Component):
    """Gates in modules of their own, which synthesis cannot merge, between two registers."""

    i: In(CHAIN + 1)
    o: Out(1)

    def elaborate(self, platform):
        m = Module()
        value = Signal(name="start", reset_less=True)
        m.d.sync += value.eq(self.i[0])
        for bit in self.i[1:]:
            m.submodules += (gate := Gate())
            m.d.comb += [gate.i[0].eq(value), gate.i[1].eq(bit)]
            value = gate.o
        m.d.sync += self.o.eq(value)
        return m


class Stores(wiring.Component):
    """A shift register in one LUT, and a memory in four."""

    i: In(19)
    o: Out(4)

    def elaborate(self, platform):
        m = Module()
        value = self.i[0]
        for _ in range(16):
            before, value = value, Signal(reset_less=True)
            m.d.sync += value.eq(before)
        m.submodules.ram = ram = memory.Memory(shape=3, depth=64, init=[], attrs={"ram_style": "distributed"})
        write, read = ram.write_port(), ram.read_port(domain="comb")
        m.d.comb += [write.en.eq(self.i[0]), write.addr.eq(self.i[1:7]), write.data.eq(self.i[7:10])]
        m.d.comb += [read.addr.eq(self.i[10:16]), self.o[0].eq(value), self.o[1:].eq(read.data)]
        return m


class Units(wiring.Component):
    def __init__(self, **units):
        self._units = units
        super().__init__({name: Out(unit.signature) for name, unit in units.items()})

    def elaborate(self, platform):
        m = Module()
        for name, unit in self._units.items():
            m.submodules[name] = unit
            wiring.connect(m, wiring.flipped(getattr(self, name)), unit)
        return m


class Buried(wiring.Component):
    """A chain that takes its clock from the processor and leads only back to it, as a core does."""

    i: In(CHAIN + 1)

    def elaborate(self, platform):
        m = Module()
        m.domains.sync = sync = ClockDomain(local=True, reset_less=True)
        m.submodules.chain = chain = Chain()
        m.d.comb += chain.i.eq(self.i)
        m.submodules.processor = Instance("PS7", o_FCLKCLK=Cat(sync.clk, Signal(3)), i_FPGAIDLEN=chain.o)
        return m


@pytest.fixture(scope="module")
def made():
    words = np.random.default_rng(0).integers(-30_000, 30_000, 3072).tolist()
    lanes, bare = Lanes(3, words), Lanes(1, [3, 5000], registered=False)
    return synthesise(Units(lanes=lanes, bare=bare, chain=Chain(), stores=Stores()))


def test_each_dsp_cascade_must_go_whole_into_a_column():
    made = synthesise(Dot(LANE, latency=LANE.latency))
    assert made.dsp_cascades == LANE.cascades == [5, 4]
    assert made.faults(Budget(dsp_columns=(4, 5))) == []
    (fault,) = made.faults(Budget(dsp_columns=(7, 3)))
    assert fault == "9 DSPs in cascades of up to 5, which do not go whole into columns of 7, 3"


class Stalled(wiring.Component):
    """Registers that all wait for two gates."""

    i: In(64)
    o: Out(64)

    def elaborate(self, platform):
        m = Module()
        m.submodules.first, m.submodules.second = first, second = Gate(), Gate()
        m.d.comb += [first.i.eq(self.i[:2]), second.i.eq(Cat(first.o, self.i[2]))]
        with m.If(second.o):
            m.d.sync += self.o.eq(self.i)
        return m


def test_a_stall_may_not_span_the_core(monkeypatch):
    made = synthesise(Stalled())
    assert made.broadcast[0] == 64 and made.faults(Budget()) == []
    monkeypatch.setattr("rtl.flow.yosys.MAX_BROADCAST", 63)
    (fault,) = made.faults(Budget())
    assert fault.endswith("reaches 64 cells, of at most 63")


def test_times_logic_that_no_port_sees():
    made = synthesise(Buried())
    assert made.logic_levels == CHAIN
    assert [step.split()[2] for step in made.critical_path] == ["FDRE", *["LUT2"] * CHAIN, "FDRE"]


def test_counts_each_instance_of_a_merged_module(made):
    assert made.modules["lanes.lane1"] == Resources(dsp=1)
    assert (made.modules["lanes"].dsp, made.modules["lanes"].bram36) == (3, 1.5)
    assert made.modules["chain"] == Resources(lut=CHAIN, ff=2)
    assert made.resources == sum(
        (made.modules[name] for name in made.modules if "." not in name), Resources()
    )


def test_counts_luts_that_are_memory(made):
    assert made.modules["stores"] == Resources(lut=5)


def test_finds_the_deepest_path_across_modules(made):
    levels, start, end = made.deep_paths[0]
    assert levels == made.logic_levels == CHAIN
    assert "chain" in start and "chain" in end


def test_times_a_dsp_with_no_registers(made):
    assert made.unregistered_dsps == ["bare.lane0"]
    assert 2.5 < made.logic_delay_ns < 5
    assert "DSP48E1" in made.critical_path[-1]


def test_names_each_fault(made):
    faults = "\n".join(made.faults(Budget(lut=5, dsp=3, bram36=1, clock_mhz=250)))
    for phrase in (
        "LUTs, of at most 5",
        "4 DSPs, of at most 3",
        "1.5 block RAMs",
        "ns of logic",
        "9 LUT levels",
    ):
        assert phrase in faults
    assert made.faults(Budget(clock_mhz=50)) == ["1 DSPs with no register after them, in bare.lane0"]
