"""Programs of real size on one core: beside the rivals, and as their parameters grow to 10,000.

`python -m bench.large rivals [NAME ...]|growth` runs one part.
"""

import sys

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgate.console import console, table
from bayesgate.inference.sampling import Settings
from bayesgate.program.frontend.source import Source
from bayesgate.program.running import OnCpu
from bench.chains import beside_rivals, timed
from bench.references import references
from tests.gradient_programs import grouped


def rivals(*names: str) -> None:
    beside_rivals("large", 4000, 5, "10x, and none under 2x", *names)


def growth() -> None:
    """A hierarchical model with three readings of each group."""
    rows = []
    for parameters in (300, 1000, 3000, 10_000):
        text, data = grouped(parameters - 3)
        sampler, compiling = timed(lambda text=text, data=data: OnCpu(Source("grouped", text), data))
        compiling += timed(lambda sampler=sampler: sampler.runner(1))[1]
        found, seconds = timed(lambda sampler=sampler: sampler.sample(None, Settings(), 1))
        each = 1e9 * found.engine_seconds / found.steps
        ess = np.nanmin([summary.ess for summary in found.summaries.values()])
        rows.append([parameters, compiling, seconds, ess, each / 1e3, each / parameters, not found.warnings])
    columns = ["Compiling, s", "Sampling, s", "ESS", "us a gradient", "ns for each parameter", "Converged"]
    table("As a model grows", ["Parameters", *columns], rows)


def main() -> None:
    threadpool_limits(1)
    growth()
    if references("large"):
        rivals()
    else:
        console.print("The rivals are skipped, as shared/posteriors is absent")


if __name__ == "__main__":
    {"rivals": rivals, "growth": growth}[sys.argv[1]](*sys.argv[2:])
