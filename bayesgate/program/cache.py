"""Compiled programs that `run` keeps, so that the same text is not compiled again for other values."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesgate import tools
from bayesgate.errors import UserError
from bayesgate.files import write_json
from bayesgate.inference.posterior import Posterior
from bayesgate.inference.program import Program
from bayesgate.inference.sampling import Runner, Settings
from bayesgate.program.c.engine import Native
from bayesgate.program.frontend.source import Source

if TYPE_CHECKING:
    from bayesgate.inference.hamiltonian import HamiltonianProgram

PATIENCE_WITH_OTHER_DATA = 1 / 30
"""A program that was compiled for other data gives up sooner, since compiling for these may be the cure."""

_FACTS = "data.json"


@dataclass(frozen=True)
class Kept:
    """A program that lacks the values of the data that it was given.

    Attributes:
        given: The names of those data.
        digest: Of their values.
    """

    program: Program | HamiltonianProgram
    given: list[str]
    digest: str

    def sample(self, data: Mapping[str, Any], settings: Settings, threads: int | None) -> Posterior | None:
        """The posterior, or None if the program has to be compiled for these data."""
        same = digest(data) == self.digest
        # A fixed number of draws repeats those of a core, whose formats are chosen for these very data.
        if sorted(data) != self.given or (settings.draws and not same):
            return None
        runner: Runner | HamiltonianRunner
        if isinstance(self.program, Program):
            runner = Runner(Native(self.program.graph, threads), self.program)
        else:
            from bayesgate.inference.hamiltonian_sampling import HamiltonianRunner
            from bayesgate.program.c.sweeps import NativeSweeps

            runner = HamiltonianRunner(NativeSweeps(self.program.kernel, threads), self.program)
        runner.patience = 1 if same else PATIENCE_WITH_OTHER_DATA
        with suppress(UserError):
            return runner.sample(data, settings)
        return None


def digest(data: Mapping[str, Any]) -> str:
    arrays = {name: np.asarray(data[name], np.float64) for name in sorted(data)}
    return tools.fingerprint(part for name, a in arrays.items() for part in (name, str(a.shape), a.tobytes()))


def find(source: Source) -> Kept | None:
    with suppress(OSError, UserError, ValueError, LookupError, TypeError):
        folder = _folder(source)
        facts = json.loads((folder / _FACTS).read_bytes())
        if facts["gradient"]:
            from bayesgate.inference.hamiltonian import HamiltonianProgram
        kind = HamiltonianProgram if facts["gradient"] else Program
        return Kept(kind.load(folder / facts["digest"]), facts["given"], facts["digest"])
    return None


def keep(source: Source, data: Mapping[str, Any], program: Program | HamiltonianProgram) -> None:
    """In place of what was kept for this text before. A cache that cannot be written costs only time."""
    declared = tuple(
        replace(datum, default=None) if datum.name in data else datum for datum in program.model.data
    )
    folder, name = _folder(source), digest(data)
    with suppress(OSError, UserError):
        (folder / name).mkdir(parents=True, exist_ok=True)
        replace(program, model=replace(program.model, data=declared)).save(folder / name)
        write_json(
            folder / _FACTS,
            {"given": sorted(data), "digest": name, "gradient": not isinstance(program, Program)},
        )
        for other in folder.iterdir():
            if other.is_dir() and other.name != name:
                shutil.rmtree(other, ignore_errors=True)


def _folder(source: Source) -> Path:
    """Any change to the compiler's own files makes it another folder."""
    root, marks = Path(__file__).parents[1], []
    for package in ("fixed", "inference", "program"):
        for folder, _, names in os.walk(root / package):
            found = (Path(folder, name).stat() for name in sorted(names) if not name.endswith(".pyc"))
            marks += [f"{each.st_size} {each.st_mtime_ns}" for each in found]
    return tools.cache_folder() / "programs" / tools.fingerprint([source.name, source.text, *sorted(marks)])
