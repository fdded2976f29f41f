"""Running a build folder's own driver, in a Python like a board's, against a board simulated here."""

from __future__ import annotations

import dataclasses
import multiprocessing
import os
import select
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from bayesgate import tools
from bayesgate.cli.kinds import NetworkOptions, Request
from bayesgate.cli.options import Job
from bayesgate.files import write_json
from boards.bundle import bundle_driver
from boards.c import emit
from boards.driver.packets import END
from boards.folder import Folder
from rtl.design import Planned
from rtl.limits import Limits
from sim.boards.serial import SimulatedLine
from sim.boards.zynq import SimulatedZynq

# The versions of Ubuntu 22.04, on which PYNQ 3 is built. With "./" no Python on the path is taken for it.
OLD_PYTHON = tools.Package("./python3.10", ("python=3.10", "numpy=1.21"))


class Build:
    """A design's build folder but for synthesis, and its board in simulation.

    Args:
        limits, network, data: Options of `bayesgate build`. Without limits, the core is a small one.
    """

    def __init__(
        self,
        design: str | Path,
        board: str,
        folder: Path,
        module: str = "core",
        limits: Limits | None = None,
        network: NetworkOptions = None,
        data: Path | None = None,
    ) -> None:
        self.target, self.folder, self.design = (limits or Limits()).target(board), folder, design
        request = Request.of(design, Job(data=data), network)
        small = dataclasses.replace(self.target.budget, link_beats_per_second=37_500)
        budget = limits.budget(self.target) if limits else small
        self.planned = planned = Planned.of(request, request.call("load"), budget, module)
        folder.mkdir()
        planned.save(folder)
        write_json(folder / "report.json", planned.describe() | {"board": vars(self.target.entry)})
        bundle_driver(folder, self.target.entry)
        emit.write(Folder.read(folder))
        self.top = self.target.top(planned.circuit)

    def driver(self, *arguments: str | Path, python: Sequence[str | Path] = ()) -> tuple[int, str, str]:
        """Run `python3 driver ...`, and return its exit status, its output and its errors."""
        python = python or [tools.find(OLD_PYTHON).path]
        here, there = multiprocessing.Pipe()
        wire, port = os.openpty()
        if serial := self.target.entry.link == "serial":
            arguments += ("--port", os.ttyname(port))
        host = [Path(__file__).with_name("host.py"), self.folder / "driver", str(there.fileno())]
        output, errors = (self.folder.with_suffix(suffix) for suffix in (".out", ".err"))
        with (
            here,
            os.fdopen(wire, "r+b", buffering=0) as far_end,
            os.fdopen(port, "rb"),
            output.open("w") as stdout,
            errors.open("w") as stderr,
            subprocess.Popen(
                [*python, "-I", "-X", "utf8", *host, *arguments],
                pass_fds=[there.fileno()],
                stdout=stdout,
                stderr=stderr,
                cwd=self.folder.parent,
            ) as process,
        ):
            there.close()
            try:
                self._serve_line(far_end, process) if serial else self._serve_zynq(here)
            except BaseException:
                process.kill()
                raise
        return process.returncode, output.read_text(), errors.read_text()

    def _serve_zynq(self, connection):
        with SimulatedZynq(self.top, buffer_bytes=1024) as machine, suppress(EOFError):

            def store(offset, content):
                machine.memory[offset : offset + len(content)] = np.frombuffer(content, np.uint8)

            methods = {
                "describe": lambda: (machine.buffer_address, len(machine.memory)),
                "store": store,
                "load": lambda offset, size: machine.memory[offset : offset + size].tobytes(),
            }
            while True:
                method, arguments = connection.recv()
                connection.send((methods.get(method) or getattr(machine, method))(*arguments))

    def _serve_line(self, wire, process):
        with SimulatedLine(self.top, clock_mhz=self.target.clock.mhz, baud=self.target.entry.baud) as line:
            ends = 0  # Each packet has two, so this is zero between a reply and the next request.
            while process.poll() is None:
                if select.select([wire], [], [], 0 if ends else 0.05)[0]:
                    line.send(request := wire.read(1 << 16))
                    ends += request.count(END)
                if ends:
                    wire.write(reply := line.receive())
                    ends -= reply.count(END)
