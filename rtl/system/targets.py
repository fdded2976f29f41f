"""What the build flow asks of a board: its budget, its top level, and the way to its bitstream.

The chip on a platform of `boards.platforms` decides which kind of system it gets.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from amaranth.lib import wiring

from bayesgate.errors import UserError
from bayesgate.protocol import BEAT_BYTES
from boards.bundle import bundle_driver
from boards.driver.packets import BITS_PER_BYTE
from boards.folder import BITSTREAM, BoardEntry
from boards.platforms import platforms
from rtl.flow import ipxact, nextpnr, vivado
from rtl.flow.constraints import Pin, lpf, xdc
from rtl.flow.verilog import Circuit, elaborate
from rtl.plan import Budget
from rtl.system.clocks import Clock, ProcessorClock
from rtl.system.core import CoreInstance, ports
from rtl.system.serial import SerialTop
from rtl.system.shell import LEDS
from rtl.system.zynq import ZynqTop

CHIPS = {
    "xc7z010": Budget(lut=15_000, dsp=80, bram36=60, dsp_columns=(40, 40)),
    "xc7z020": Budget(lut=45_000, dsp=220, bram36=140),
    "LFE5U-25F": Budget(lut=14_500, dsp=28, bram36=28, clock_mhz=75, family="ecp5"),
    "LFE5U-45F": Budget(lut=26_000, dsp=72, bram36=54, clock_mhz=75, family="ecp5"),
    "LFE5U-85F": Budget(lut=50_000, dsp=156, bram36=104, clock_mhz=75, family="ecp5"),
}
"""What a whole top level may use. Some of the LUTs are left free, so that it can be routed.

An ECP5 is planned to three fifths of its LUTs. nextpnr then fills about seven tenths, which is the most that
has been routed.
"""


@dataclass(frozen=True)
class BoardTarget(ABC):
    """A board at one clock. `platform` is its class from `boards.platforms`."""

    name: str
    platform: Any
    clock: Clock | ProcessorClock
    input_bits: int = 64

    def at(self, clock_mhz: float) -> Self:
        """This board with the fastest clock that it can make of at most `clock_mhz`."""
        return replace(self, clock=self.clock.at(clock_mhz))

    def with_input(self, bits: int) -> Self:
        """This board around a core whose input stream has so many bits."""
        if bits != 64 and self.entry.link != "dma":
            raise UserError(f"--input-bits {bits} is for a Zynq: the {self.entry.title} has a serial link")
        return replace(self, input_bits=bits)

    @property
    def limits(self) -> Budget:
        return replace(CHIPS[self.platform.device], clock_mhz=self.clock.mhz, input_bits=self.input_bits)

    @property
    @abstractmethod
    def budget(self) -> Budget:
        """What is left for the core."""

    @property
    @abstractmethod
    def entry(self) -> BoardEntry: ...

    def top(self, core: Circuit) -> Circuit:
        return elaborate(self._system(CoreInstance(core.name, self.input_bits)), "top", using=[core])

    def finish(self, core: Circuit, top: Circuit, folder: Path) -> dict[str, Any]:
        """Add the board's files to a build folder, and return the board's entries of `report.json`."""
        (folder / "top.v").write_bytes(top.alone().verilog().read_bytes())
        bundle_driver(folder, self.entry)
        return {"board": asdict(self.entry), **self._implement(core, top, folder)}

    @abstractmethod
    def _system(self, core: CoreInstance) -> wiring.Component: ...

    @abstractmethod
    def _implement(self, core: Circuit, top: Circuit, folder: Path) -> dict[str, Any]: ...

    def pins(self) -> list[Pin]:
        leds = [self._pin(f"leds[{number}]", "led", number=number) for number in range(LEDS)]
        if isinstance(self.clock, ProcessorClock):
            return leds
        oscillator = self._pin("oscillator", self.platform.default_clk)
        return [replace(oscillator, mhz=self.clock.oscillator_mhz), *leds]

    def _pin(self, port: str, resource: str, signal: str | None = None, *, number: int = 0) -> Pin:
        found = self.platform().request(resource, number, dir="-")
        (site,) = (getattr(found, signal) if signal else found).io.metadata
        return Pin(port, site.name, site.attrs)


class ZynqTarget(BoardTarget):
    SYSTEM_LUTS: ClassVar = {64: 1_400, 128: 1_850}

    @property
    def budget(self) -> Budget:
        return replace(self.limits, lut=self.limits.lut - self.SYSTEM_LUTS[self.input_bits])

    @property
    def entry(self) -> BoardEntry:
        platform, part = self.platform, self.platform.device + self.platform.package
        crystal_mhz = platform.crystal_mhz if isinstance(self.clock, ProcessorClock) else 0
        return BoardEntry(self.name, platform.title, part, platform.loader, "dma", crystal_mhz=crystal_mhz)

    def _system(self, core: CoreInstance) -> wiring.Component:
        return ZynqTop(core, clock=self.clock)

    def _implement(self, core: Circuit, top: Circuit, folder: Path) -> dict[str, Any]:
        script = vivado.script(part=f"{self.entry.part}-{self.platform.speed}", build_id=core.build_id)
        (folder / vivado.SCRIPT).write_text(script, encoding="utf-8")
        ipxact.package(folder, core.name, ports(self.input_bits), core.build_id)
        fclk_mhz = self.clock.mhz if isinstance(self.clock, ProcessorClock) else None
        (folder / "top.xdc").write_text(xdc(self.pins(), fclk_mhz=fclk_mhz), encoding="utf-8")
        if not (program := vivado.find()):
            return {
                "bitstream": None,
                "next": f"vivado {' '.join(vivado.ARGUMENTS)} {{folder}}/{vivado.SCRIPT}",
            }
        return {**_READY, "routed": asdict(vivado.run(program, folder))}


class SerialTarget(BoardTarget):
    clock: Clock

    SYSTEM_LUTS, SYSTEM_BRAM36 = 2_500, 4

    @property
    def budget(self) -> Budget:
        return replace(
            self.limits,
            lut=self.limits.lut - self.SYSTEM_LUTS,
            bram36=self.limits.bram36 - self.SYSTEM_BRAM36,
            link_beats_per_second=self.platform.baud / BITS_PER_BYTE / BEAT_BYTES,
        )

    @property
    def chip(self) -> nextpnr.Chip:
        return nextpnr.Chip(self.platform.device, self.platform.package, self.platform.speed)

    @property
    def entry(self) -> BoardEntry:
        platform = self.platform
        return BoardEntry(self.name, platform.title, self.chip.part, platform.loader, "serial", platform.baud)

    def pins(self) -> list[Pin]:
        held = self.platform.held_high
        names = ["held_high"] if len(held) == 1 else [f"held_high[{index}]" for index in range(len(held))]
        return [
            *super().pins(),
            *(self._pin(signal, "uart", signal) for signal in ("rx", "tx")),
            *(self._pin(name, *place) for name, place in zip(names, held, strict=True)),
        ]

    def _system(self, core: CoreInstance) -> wiring.Component:
        return SerialTop(
            core, clock=self.clock, baud=self.platform.baud, held_high=len(self.platform.held_high)
        )

    def _implement(self, core: Circuit, top: Circuit, folder: Path) -> dict[str, Any]:
        constraints = lpf(self.pins())
        routed = nextpnr.close_timing(top, constraints, self.chip, self.clock.mhz)
        (folder / "top.lpf").write_text(constraints, encoding="utf-8")
        (folder / BITSTREAM).write_bytes(nextpnr.pack(routed, core.build_id))
        timing = {"fmax_mhz": routed.fmax_mhz, "seed": routed.seed, "critical_path": routed.critical_path}
        return {**_READY, "resources": routed.resources, "routed": timing}


_READY = {"bitstream": BITSTREAM, "next": "python -m boards.program {folder}"}


def target(name: str, platform: Any) -> BoardTarget:
    if platform.device not in CHIPS:
        raise ValueError(f"The chip of {name} must be one of {', '.join(CHIPS)}, not {platform.device}")
    chip = CHIPS[platform.device]
    if platform.default_clk is None:
        return ZynqTarget(name, platform, ProcessorClock(chip.clock_mhz))
    clock = Clock.nearest(chip.family, platform().default_clk_frequency / 1e6, chip.clock_mhz)
    return (ZynqTarget if chip.family == "xc7" else SerialTarget)(name, platform, clock)


TARGETS = {name: target(name, platform) for name, platform in platforms().items()}
