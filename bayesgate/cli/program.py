"""What the commands do when their design is a probabilistic program."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from bayesgate.cli import discrete
from bayesgate.cli.options import Job
from bayesgate.console import facts, progress
from bayesgate.errors import UserError

if TYPE_CHECKING:
    from bayesgate.designs import Design
    from bayesgate.inference.compiled import Compiled
    from bayesgate.inference.discrete.program import DiscreteProgram
    from bayesgate.inference.posterior import Posterior
    from bayesgate.inference.program import Program
    from bayesgate.inference.sampling import Settings
    from bayesgate.program.frontend.source import Source
    from bayesgate.protocol import Link


@Parameter(name="*")
@dataclass(frozen=True)
class Options:
    """How to sample a program.

    Attributes:
        seed: The seed of the random numbers.
        ess: The effective sample size that every parameter must reach.
        chains: How many chains to run. Without it, as many as suit the CPU or the core.
        warmup: The steps that each chain discards once the proposal is fitted.
        draws: Keep exactly this many draws of each chain, however well they have converged.
        thin: Keep one step in this many. Without it, as many as the output stream carries at full speed.
    """

    seed: int = 0
    ess: int = 4000
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    thin: int | None = None


def summary(design: Design) -> str:
    """The first sentence of the comment that a shipped program begins with."""
    first = design.path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("// ")
    return first.replace("? ", "?. ").partition(". ")[0].rstrip(".")


def load(
    design: Design, job: Job, options: Options, check: Callable[[Program], object] = lambda _: None
) -> Compiled:
    """The program as a core takes it. `check` refuses a fitted proposal whose core cannot be built."""
    from bayesgate.program.kernels import compile_for_core

    _settings(job, options)
    with progress(f"Compiling {design.name}"):
        return _discrete(design, job) or compile_for_core(*_read(design, job), check)


def run(design: Design, job: Job, options: Options) -> dict[str, Any]:
    with _watched(design.name, _settings(job, options)) as settings:
        posterior = _sample_kept(design, job, settings) or _compile_and_sample(design, job, settings)
    return present(posterior, job)


@contextmanager
def _watched(name: str, settings: Settings) -> Iterator[Settings]:
    with progress(f"Sampling {name}") as advance:

        def watch(ess: float, seconds: float) -> None:
            advance(0, f": an ESS of {ess:,.0f} so far, and about {math.ceil(seconds):,} s left")

        yield replace(settings, watch=watch)


def _sample_kept(design: Design, job: Job, settings: Settings) -> Posterior | None:
    """With the program that an earlier run compiled, if there is one and it suits the data."""
    from bayesgate.designs import is_bif
    from bayesgate.program import cache
    from bayesgate.program.frontend.source import Source

    if is_bif(design.path) or not (kept := cache.find(Source.read(design.path))):
        return None
    if not job.data:
        return kept.sample({}, settings, job.threads)
    from bayesgate.data.evidence import read_some_values

    return kept.sample(read_some_values(job.data, kept.program.data_names), settings, job.threads)


def _compile_and_sample(design: Design, job: Job, settings: Settings) -> Posterior:
    from threadpoolctl import threadpool_limits

    from bayesgate.program import cache, running

    # The host's matrices are small, and threads that wait for them would only take turns from the chains.
    with threadpool_limits(1):
        if program := _discrete(design, job):
            from bayesgate.program.discrete import cpu_engine

            return program.sample(cpu_engine(program, settings, job.threads), None, settings)
        source, data = _read(design, job)
        sampler = running.OnCpu(source, data)
        posterior = sampler.sample(None, settings, job.threads)
    if not sampler.needs_search:
        cache.keep(source, data, sampler.compilation.program)
    return posterior


def drive(link: Link, folder: Path, job: Job, options: Options) -> dict[str, Any]:
    from bayesgate.data.evidence import read_data
    from bayesgate.host.sampler.core import client
    from bayesgate.inference import compiled

    settings, program = _settings(job, options), compiled.load(folder)
    data = read_data(job.data, program) if job.data else None
    with _watched(program.name, settings) as watched:
        posterior = compiled.sample(client(link, program), program, data, watched)
    return present(posterior, job)


def inspect(design: Design, job: Job, options: Options) -> dict[str, Any]:
    from bayesgate.cli.program_tables import show_inspection
    from bayesgate.program import inspection
    from bayesgate.program.kernels import compile_best

    if program := _discrete(design, job):
        return discrete.inspect(program)
    with progress(f"Compiling {design.name}"):
        found = inspection.inspect(compile_best(*_read(design, job)))
    show_inspection(found)
    return found


def emit_c(design: Design, job: Job, options: Options) -> dict[str, Any]:
    from bayesgate.designs import is_bif
    from bayesgate.program.c.firmware import write
    from bayesgate.program.c.footprint import ARM_COMPILER, footprint
    from bayesgate.program.compiler import compile_program

    if is_bif(design.path):
        raise UserError("C is written for programs. A Bayesian network runs on the CPU or in a core")
    if options != Options():
        raise UserError(
            "Firmware is given its seed and its effective sample size when it starts, not by emit-c"
        )
    out = job.out or Path()
    if out.is_dir() or not out.suffix:
        out /= f"{design.name}.c"
    elif out.suffix not in (".c", ".h"):
        raise UserError(f"--out names a folder, or a file that ends in .c or .h, and not in {out.suffix}")
    with progress(f"Compiling {design.name}"):
        firmware, (source, header) = write(compile_program(*_read(design, job)).program, out)
        sizes = footprint(firmware, out.stem)
    shown = {"source": str(source), "header": str(header), "names begin with": f"{firmware.prefix}_"}
    for label, size in zip(
        ("RAM for the sampler", "RAM for the data", "flash on a Cortex-M3", "stack there, at most"),
        sizes.values(),
        strict=True,
    ):
        shown[label] = f"not known without {ARM_COMPILER}" if size is None else f"{size:,} bytes"
    facts("Firmware", shown)
    return {"source": source, "header": header, "prefix": firmware.prefix, "values": firmware.values, **sizes}


def present(posterior: Posterior, job: Job) -> dict[str, Any]:
    from bayesgate.cli.program_tables import show_posterior

    result = posterior.to_json()
    show_posterior(result)
    if job.out and job.out.suffix.lower() == ".nc":
        from bayesgate.program.netcdf import write_netcdf

        write_netcdf(posterior, job.out)
    elif job.out:
        posterior.write_csv(job.out)
    if job.plot:
        from bayesgate.cli.program_plot import draw

        draw(job.plot, posterior)
    return result


def _settings(job: Job, options: Options) -> Settings:
    from bayesgate.inference.sampling import Settings

    if job.out and job.out.suffix.lower() not in (".csv", ".nc", ""):
        raise UserError(f"Draws are written as .csv or .nc, not as {job.out.suffix}")
    if job.plot and job.plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise UserError(f"--plot draws a .png, .svg, .pdf or .jpg file, not {job.plot}")
    return Settings(**asdict(options))


def _read(design: Design, job: Job) -> tuple[Source, dict[str, Any]]:
    from bayesgate.data.evidence import read_some_values
    from bayesgate.program.frontend.interpreter import data_names
    from bayesgate.program.frontend.source import Source

    source = Source.read(design.path)
    return source, read_some_values(job.data, data_names(source)) if job.data else {}


def _discrete(design: Design, job: Job) -> DiscreteProgram | None:
    """The design, if it is one for variable elimination."""
    from bayesgate.designs import is_bif
    from bayesgate.program.discrete import compile_integers

    return discrete.network(design, job) if is_bif(design.path) else compile_integers(*_read(design, job))
