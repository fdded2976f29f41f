"""A real bitstream for the ULX3S, of the system around the loopback core."""

import dataclasses
import json

import pytest

from bayesgate.errors import UserError
from boards.bitstream import Bitstream
from rtl.flow import nextpnr
from rtl.flow.constraints import lpf
from rtl.system.targets import TARGETS
from tests.loopback import core, top, write_folder

ULX3S = TARGETS["ulx3s"]


def test_routes_at_75_mhz_to_a_bitstream_that_the_programmer_accepts(tmp_path, bayesgate):
    folder = write_folder(tmp_path / "a [b] 'λ'", "ulx3s")
    entries = ULX3S.finish(core(), top("ulx3s"), folder)
    assert entries["routed"]["fmax_mhz"] >= 75
    assert entries["resources"]["lut"] <= ULX3S.SYSTEM_LUTS
    assert entries["resources"]["bram36"] == ULX3S.SYSTEM_BRAM36

    # nextpnr works the clock out from the PLL's settings by itself.
    routed = nextpnr.close_timing(top("ulx3s"), lpf(ULX3S.pins()), ULX3S.chip, 75)
    assert "Derived frequency constraint of 75.0 MHz" in (routed.folder / "packing.log").read_text()

    assert "--board ulx3s" in json.loads(bayesgate("program", folder, "--dry-run", "--json").out)["steps"][0]
    path = folder / "top.bit"
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(UserError, match="cut short"):
        Bitstream.read(path)


@pytest.fixture
def reaches(monkeypatch, tmp_path):
    """Gives a function that sets the clock that each seed reaches, and returns the list of seeds tried."""

    def reaches(*clocks):
        tried, routed = [], nextpnr.Routed(tmp_path, 0, 0, {}, ["13.90 ns  core.slow"])

        def route(netlist, constraints, chip, mhz, seed):
            tried.append(seed)
            return dataclasses.replace(routed, seed=seed, fmax_mhz=clocks[seed - 1])

        monkeypatch.setattr(nextpnr, "synthesise", lambda top: tmp_path)
        monkeypatch.setattr(nextpnr, "route", route)
        return tried

    return reaches


def test_a_near_miss_is_tried_again(reaches):
    reaches(72, 74.99, 76)
    assert nextpnr.close_timing(top("ulx3s"), "", ULX3S.chip, 75).seed == 3


@pytest.mark.parametrize("clocks", [(60,), (70, 74, 71, 72)])
def test_a_design_that_misses_timing_is_not_handed_over(reaches, tmp_path, clocks):
    tried = reaches(*clocks)
    with pytest.raises(UserError, match=rf"(?s)reaches {max(clocks)}.0 MHz.*--clock-mhz.*core.slow"):
        ULX3S.finish(core(), top("ulx3s"), tmp_path)
    assert len(tried) == len(clocks)
    assert not (tmp_path / "top.bit").exists()
