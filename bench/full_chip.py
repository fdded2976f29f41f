"""Cores that fill an LFE5U-85F, placed and routed for 85 MHz with the ULX3S's system around them.

Each takes about ten minutes. `python -m bench.full_chip DESIGN` routes one.
"""

from __future__ import annotations

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from bayesgate.cli.kinds import Request
from bayesgate.cli.options import Job
from bayesgate.console import facts
from bench.references import references
from rtl.design import Planned, compile_for
from rtl.flow import nextpnr
from rtl.flow.constraints import lpf
from rtl.limits import Limits

MHZ = 85
DESIGNS = ("lenet5-mnist", "lenet5-mnist-fast", "eight-schools")
_LUTS, _MULTIPLIERS = 83_640, 156


def planned(design: str) -> tuple[Planned, object]:
    """As fast as the chip allows, though the board's serial link could not feed it."""
    target = Limits(clock_mhz=MHZ + 0.1).target("ulx3s")
    budget = dataclasses.replace(target.budget, link_beats_per_second=None)
    with tempfile.TemporaryDirectory() as work:
        data = None
        for reference in (each for each in references("posteriordb") if each.name == design):
            (data := Path(work, "data.json")).write_text(json.dumps(reference.data))
        request = Request.of(design, Job(data))
        return Planned.of(request, compile_for(request, budget), budget), target


def main(*designs: str) -> None:
    for design in designs or DESIGNS:
        core, target = planned(design)
        netlist = nextpnr.synthesise(target.top(core.circuit))
        routed = nextpnr.route(netlist, lpf(target.pins()), target.chip, MHZ, nextpnr.SEEDS[0])
        used, estimated = routed.resources, core.plan.describe()["estimated_resources"]
        figures = {
            "Routed clock, MHz": routed.fmax_mhz,
            "LUT4s": f"{used['lut']:,}, {used['lut'] / _LUTS:.0%}",
            "LUT4s as planned, with the system's": estimated["lut"] + target.SYSTEM_LUTS,
            "Multipliers": f"{used['dsp']}, {used['dsp'] / _MULTIPLIERS:.0%}",
            "Flip-flops": used["ff"],
            "Block RAMs": round(2 * used["bram36"]),
            "The slowest path": "\n   ".join(routed.critical_path),
        }
        facts(design, figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
