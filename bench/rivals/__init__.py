"""The reference posteriors in CmdStan, NumPyro and nutpie, timed in processor seconds on one core.

Each is installed in the cache on first use. To use your own, set CMDSTAN to its folder and
BAYESGATE_RIVALS_PYTHON to a Python that has NumPyro, PyMC and nutpie.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgate import tools
from bayesgate.inference.diagnostics import summarise
from bench.references import Reference

WARMUP = 1000
_MOST_SECONDS = 45
"""For a trial, after which its metric is left out."""
_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Trial:
    """One chain of NUTS. Its `error` is the worst of a mean or an sd, in sds."""

    metric: str
    compile_seconds: float
    warmup_seconds: float
    sampling_seconds: float
    ess: float
    error: float

    def speed(self, ess: float) -> float:
        """Effective samples a second, were the chain run on until it had this many."""
        return ess / (self.warmup_seconds + self.sampling_seconds * ess / self.ess)


def best(reference: Reference, ess: int, draws: int) -> dict[str, Trial | None]:
    """Each rival with the better of its metrics."""
    trials = {"CmdStan": [], "NumPyro": []}
    for metric in ("diag", "dense"):
        with suppress(subprocess.TimeoutExpired):
            trials["CmdStan"].append(_stan(reference, metric, draws))
        with suppress(subprocess.TimeoutExpired):
            trials["NumPyro"] += _in_python("in_numpyro.py", reference, draws, _MOST_SECONDS, metric=metric)
    limits = {"metrics": ["diag", "low rank"], "most_seconds": _MOST_SECONDS}
    trials["nutpie"] = _in_python("in_nutpie.py", reference, draws, None, **limits)
    return {name: max(each, key=lambda t: t.speed(ess), default=None) for name, each in trials.items()}


def stan_model(name: str) -> Path:
    text, home = (_FOLDER / "stan" / f"{name}.stan").read_text(), _cmdstan()
    # The package of conda-forge brings the only compiler whose libraries suit it.
    options = ["STANCFLAGS=--O1", *(f"CXX={path}" for path in home.parent.glob("*-conda-*-g++"))]

    def build(folder: Path) -> None:
        (folder / "model.stan").write_text(text)
        seconds = _child_seconds(partial(tools.run, ["make", *options, folder / "model"], cwd=home))
        (folder / "seconds").write_text(str(seconds))

    return tools.cached("stan", [text, str(home)], build)


def _stan(reference: Reference, metric: str, draws: int) -> Trial:
    built = stan_model(reference.name)
    with tempfile.TemporaryDirectory() as name:
        data, out = Path(name) / "data.json", Path(name) / "draws.csv"
        data.write_text(json.dumps(reference.data))
        words = f"sample num_warmup={WARMUP} num_samples={draws} algorithm=hmc metric={metric}_e"
        command = [built / "model", *words.split(), "random", "seed=1", "data", f"file={data}"]
        seconds = _child_seconds(partial(_run, [*command, "output", f"file={out}", "refresh=0"]))
        # Stan times its two phases by the wall clock, which here serves only to share out the total.
        warm, sampling = (
            float(line.split("seconds")[0].split()[-1])
            for line in out.read_text().splitlines()
            if line.endswith(("(Warm-up)", "(Sampling)"))
        )
        share, table = warm / (warm + sampling), pd.read_csv(out, comment="#")
    columns = {_from_zero(column): table[column].to_numpy() for column in table}
    times = float((built / "seconds").read_text()), share * seconds, (1 - share) * seconds
    return Trial(metric, *times, *_judge(reference, columns))


def _in_python(script: str, reference: Reference, draws: int, timeout: int | None, **more) -> list[Trial]:
    request = {"name": reference.name, "data": reference.data, "warmup": WARMUP, "draws": draws, **more}
    trials = []
    for metric, seconds, drawn in json.loads(
        _run([_python(), _FOLDER / script], json.dumps(request), timeout)
    ):
        columns = {}
        for name, values in drawn.items():
            rows = np.array(values).T
            columns |= {name: rows} if rows.ndim == 1 else {f"{name}[{k}]": row for k, row in enumerate(rows)}
        trials.append(Trial(metric, *seconds, *_judge(reference, columns)))
    return trials


def _run(command: list, request: str = "", timeout: int | None = _MOST_SECONDS) -> bytes:
    done = subprocess.run(
        command,
        input=request.encode(),
        capture_output=True,
        timeout=timeout,
        preexec_fn=lambda: os.sched_setaffinity(0, {max(os.sched_getaffinity(0))}),
    )
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def _judge(reference: Reference, draws: dict) -> tuple[float, float]:
    found = {name: summarise(np.array(draws[name])[None]) for name in reference.moments}
    return min(each.ess for each in found.values()), max(reference.errors_of(found))


def _from_zero(column: str) -> str:
    name, _, index = column.partition(".")
    return f"{name}[{int(index) - 1}]" if index else name


def _child_seconds(job: Callable[[], object]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    job()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _cmdstan() -> Path:
    if own := os.environ.get("CMDSTAN"):
        return Path(own)
    return tools.find(tools.Package("cmdstan/bin/stanc", ("cmdstan",))).path.parents[1]


def _python() -> str:
    packages = ["numpyro", "nutpie==0.16.8", "pymc", "numba"]

    def make(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)

    own = os.environ.get("BAYESGATE_RIVALS_PYTHON")
    return own or str(tools.cached("environments", [*packages, sys.version], make) / "bin/python")
