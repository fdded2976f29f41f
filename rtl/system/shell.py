"""What every board puts around a core, whatever link leads to the host.

        bus ---> registers of the system, and those of the core behind a watchdog
    i ---> tlast every FRAME_BEATS ---> core ---> o

The register port never waits for the link or, beyond `PATIENCE` cycles, for the core. A soft reset spares it.
"""

from __future__ import annotations

from collections.abc import Mapping

from amaranth import Cat, ClockSignal, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bayesgate import protocol
from boards.driver.registers import ADDRESS_BITS, NO_ANSWER, SIGNATURE, Status, System
from rtl.arithmetic.delay import delay
from rtl.system.core import CoreInstance

PATIENCE = 256
RESET_CYCLES = 16
_RESET_STAGES = 2
"""Registers that can be copied into a tree, since the core's reset reaches all over the chip."""
LEDS = 4

REGISTER_BUS = wiring.Signature(
    {
        "valid": Out(1),
        "address": Out(ADDRESS_BITS),
        "write": Out(1),
        "value": Out(32),
        "done": In(1),
        "answer": In(32),
    }
)
"""One access at a time. `valid` and the request stand until the cycle in which `done` is high."""


class Shell(wiring.Component):
    """Holds a core, and counts what passes in words of 64 bits, however wide its input is.

    On a soft reset `stop` rises. Once the link says that it has `drained`, `clear` is high for some cycles,
    in which the link is to reset whatever it holds of the streams.

    Args:
        readable, writable: The link's own registers. A soft reset zeroes the writable ones.
        flags: The link's bits of the status register.

    Attributes:
        leds: A heartbeat, beats going in, beats coming out, and a fault.
    """

    def __init__(
        self,
        core: CoreInstance,
        *,
        readable: Mapping[System, Value] | None = None,
        writable: Mapping[System, Signal] | None = None,
        flags: Mapping[Status, Value] | None = None,
    ) -> None:
        self._core, self._words = core, len(core.s_axis_tdata) // 64
        self._readable, self._writable, self._flags = readable or {}, writable or {}, flags or {}
        super().__init__(
            {
                "bus": In(REGISTER_BUS),
                "i": In(stream.Signature(len(core.s_axis_tdata))),
                "o": Out(stream.Signature(64)),
                "stop": Out(1, init=1),
                "drained": In(1, init=1),
                "clear": Out(1, init=1),
                "leds": Out(LEDS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.core = core = self._core
        running = Signal()
        m.d.sync += running.eq(~self.clear)
        m.d.comb += [
            core.aclk.eq(ClockSignal()),
            core.aresetn.eq(delay(m, running, _RESET_STAGES, name="running")),
        ]

        frame_beats = Signal(32)
        delivered = Signal(32)
        collected = Signal(32)
        silent = Signal()
        reframe = Signal()
        restart = Signal()
        flags = {Status.RESETTING: self.stop, Status.CORE_SILENT: silent, **self._flags}
        writable = {System.FRAME_BEATS: frame_beats, **self._writable}
        readable = {
            System.SIGNATURE: Const(SIGNATURE, 32),
            System.STATUS: Cat(flags.get(flag, 0) for flag in Status),
            System.DELIVERED: delivered,
            System.COLLECTED: collected,
            System.INPUT_WORDS: Const(self._words),
            **self._readable,
            **writable,
        }
        pulses = {System.FRAME_BEATS: reframe, System.RESET: restart}
        self._serve_registers(m, core, silent, readable, writable, pulses)
        self._sequence_reset(m, restart)
        taken, given = self._connect_streams(m, core, frame_beats[self._words - 1 :], reframe)
        m.d.sync += [delivered.eq(delivered + Mux(taken, self._words, 0)), collected.eq(collected + given)]
        with m.If(self.clear):
            m.d.sync += [signal.eq(0) for signal in (delivered, collected, silent, *writable.values())]

        faults = Status.CORE_SILENT | Status.READ_ERROR | Status.WRITE_ERROR | Status.CLOCK_LOST
        self._show(m, taken, given, Cat(value for flag, value in flags.items() if flag & faults).any())
        return m

    def _serve_registers(
        self,
        m: Module,
        core: CoreInstance,
        silent: Signal,
        readable: Mapping[System, Value],
        writable: Mapping[System, Signal],
        pulses: Mapping[System, Signal],
    ) -> None:
        bus = self.bus
        waited = Signal(range(PATIENCE + 1))
        offers = (core.s_axil_arvalid, core.s_axil_awvalid, core.s_axil_wvalid)
        m.d.comb += [
            core.s_axil_araddr.eq(bus.address),
            core.s_axil_awaddr.eq(bus.address),
            core.s_axil_wdata.eq(bus.value),
            core.s_axil_wstrb.eq(0b1111),
            core.s_axil_rready.eq(1),
            core.s_axil_bready.eq(1),
        ]
        takers = (core.s_axil_arready, core.s_axil_awready, core.s_axil_wready)
        m.d.sync += [valid.eq(valid & ~ready) for valid, ready in zip(offers, takers, strict=True)]
        m.d.sync += [pulse.eq(0) for pulse in pulses.values()]

        with m.FSM():
            with m.State("Idle"):
                m.d.sync += [waited.eq(0), bus.answer.eq(NO_ANSWER)]
                with m.If(bus.valid):
                    with m.If(bus.address[protocol.ADDRESS_BITS :].any()):
                        m.next = "System"
                    with m.Elif(self.stop | silent):
                        m.next = "Done"
                    with m.Else():
                        m.d.sync += Cat(offers).eq(Mux(bus.write, 0b110, 0b001))
                        m.next = "Core"
            with m.State("System"):
                m.d.sync += bus.answer.eq(0)
                with m.Switch(bus.address[2:]):
                    for address in sorted({*readable, *pulses}):
                        with m.Case(address >> 2):
                            m.d.sync += bus.answer.eq(readable.get(address, 0))
                            with m.If(bus.write):
                                if address in writable:
                                    m.d.sync += writable[address].eq(bus.value)
                                if address in pulses:
                                    m.d.sync += pulses[address].eq(1)
                m.next = "Done"
            with m.State("Core"):
                m.d.sync += waited.eq(waited + 1)
                with m.If(Mux(bus.write, core.s_axil_bvalid, core.s_axil_rvalid)):
                    m.d.sync += bus.answer.eq(core.s_axil_rdata)
                    m.next = "Done"
                with m.Elif(waited == PATIENCE):
                    # A late answer could pass for that of the next access, so there is none until a reset.
                    m.d.sync += silent.eq(1)
                    m.next = "Done"
            with m.State("Done"):
                m.d.comb += bus.done.eq(1)
                m.next = "Idle"
        with m.If(self.clear):
            m.d.sync += Cat(offers).eq(0)

    def _sequence_reset(self, m: Module, restart: Signal) -> None:
        # The link is given time to see `stop` before `drained` is believed, and the core to leave reset.
        timer = Signal(range(RESET_CYCLES))
        elapsed = timer == RESET_CYCLES - 1
        m.d.sync += timer.eq(timer + 1)
        with m.FSM(init="Clear"):
            with m.State("Run"):
                m.d.sync += timer.eq(0)
                with m.If(restart):
                    m.d.sync += self.stop.eq(1)
                    m.next = "Drain"
            with m.State("Drain"), m.If(elapsed & self.drained):
                m.d.sync += self.clear.eq(1)
                m.next = "Clear"
            with m.State("Clear"), m.If(elapsed):
                m.d.sync += self.clear.eq(0)
                m.next = "Settle"
            with m.State("Settle"), m.If(elapsed):
                m.d.sync += self.stop.eq(0)
                m.next = "Run"

    def _connect_streams(
        self, m: Module, core: CoreInstance, frame_beats: Value, reframe: Signal
    ) -> tuple[Signal, Signal]:
        """Connect the streams, and return pulses that follow each beat in and each beat out."""
        m.d.comb += [
            core.s_axis_tdata.eq(self.i.payload),
            core.s_axis_tvalid.eq(self.i.valid),
            self.i.ready.eq(core.s_axis_tready),
            self.o.payload.eq(core.m_axis_tdata),
            self.o.valid.eq(core.m_axis_tvalid),
            core.m_axis_tready.eq(self.o.ready),
        ]
        moving = self.i.valid & self.i.ready
        left = Signal(32)
        with m.If(reframe | (moving & core.s_axis_tlast)):
            m.d.sync += [left.eq(frame_beats), core.s_axis_tlast.eq(frame_beats == 1)]
        with m.Elif(moving):
            m.d.sync += [left.eq(left - 1), core.s_axis_tlast.eq(left == 2)]

        taken = Signal()
        given = Signal()
        m.d.sync += [taken.eq(moving), given.eq(self.o.valid & self.o.ready)]
        return taken, given

    def _show(self, m: Module, taken: Signal, given: Signal, fault: Value) -> None:
        # At about 100 MHz: a beat of 0.7 s, and a flash of 40 ms for a stream that has moved.
        cycles = Signal(26)
        tick = Signal()
        moved = Signal(2)
        shown = Signal(2)
        m.d.sync += [cycles.eq(cycles + 1), tick.eq(cycles[:22] == 0)]
        m.d.sync += moved.eq(Mux(tick, 0, moved) | Cat(taken, given))
        with m.If(tick):
            m.d.sync += shown.eq(moved)
        m.d.sync += self.leds.eq(Cat(cycles[-1], shown | moved, fault))
