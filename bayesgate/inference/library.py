"""The C in `c/` as one source, and as a library that is compiled once and then serves every program."""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from bayesgate.errors import UserError
from bayesgate.inference import constants, engine, layout, records
from bayesgate.inference.description import describe
from bayesgate.inference.program import Program

SHARED_WITH_FIRMWARE = ("machine.c", "modes.c", "starts.c", "search.c")
_HOST_ONLY = (
    *("state.c", "strata.c", "pilot.c", "regions.c", "fit.c", "tables.c"),
    *("precision.c", "diagnostics.c", "warmup.c", "stream.c", "sampling.c"),
)
# Without contraction into fused operations, every processor rounds alike.
_OPTIONS = (
    "-O2",
    "-ftree-vectorize",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-shared",
    "-fPIC",
)


def source() -> str:
    """All but the program. It includes bayesgate.h."""
    parts = [
        '#include "bayesgate.h"\n',
        records.read("numbers.c"),
        constants.definitions(),
        constants.host_definitions(),
    ]
    return "\n".join(
        [*parts, *map(records.read, ("model.h", "program.h", "search.h", *SHARED_WITH_FIRMWARE, *_HOST_ONLY))]
    )


def sources(program: Program, name: str = "bg_the_program") -> dict[str, str]:
    """The files that sample one program with no Python. They define `const bg_program name`."""
    definition = records.to_c("bg_program", describe(program), f"const bg_program {name}")
    return {"bayesgate.h": records.read("bayesgate.h"), "bayesgate.c": f"{source()}\n{definition}"}


@cache
def library() -> ctypes.CDLL:
    words = [*_OPTIONS, *_extensions(), "inference.c", "-o", "inference.so", "-lm"]
    # The tables in the source take longer to work out than a small posterior does, so their makers stand in.
    makers = [Path(module.__file__ or "") for module in (constants, engine, layout)]
    texts = (path.read_text(encoding="utf-8") for path in (*sorted(records.FOLDER.glob("*.[ch]")), *makers))
    key = [*texts, constants.definitions(), *words, platform.machine(), platform.system()]

    def write(folder: Path) -> Path:
        (folder / "bayesgate.h").write_text(records.read("bayesgate.h"), encoding="utf-8")
        (folder / "inference.c").write_text(source() + records.read("stages.c"), encoding="utf-8")
        return folder

    try:
        from bayesgate import tools
    except (ImportError, AttributeError):  # A build's own driver, which has only NumPy.
        folder = Path(__file__).parent / "c" / hashlib.sha256("".join(key).encode()).hexdigest()[:24]
        if not (folder / "inference.so").exists():
            with tempfile.TemporaryDirectory() as temporary:
                _compile_plainly(words, write(Path(temporary)))
                if not _keep(Path(temporary) / "inference.so", folder):
                    return _typed(Path(temporary))
        return _typed(folder)
    return _typed(
        tools.cached("inference", key, lambda folder: tools.find(tools.CC).run(*words, cwd=write(folder)))
    )


def _extensions() -> list[str]:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        flags = ""
    return ["-mavx2"] * (" avx2" in flags and platform.machine() == "x86_64")


def _compile_plainly(words: list[str], folder: Path) -> None:
    compiler = os.environ.get("CC") or "cc"
    try:
        subprocess.run([compiler, *words], cwd=folder, check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(
            f"The first run of a sampler's driver compiles its host code, and {compiler} failed: "
            f"{getattr(error, 'stderr', error)}\nInstall GCC or Clang, or set CC to one"
        ) from error


def _keep(built: Path, folder: Path) -> bool:
    """Whether the library could be kept for later runs. A folder that is read-only compiles it each time."""
    try:
        folder.mkdir(exist_ok=True)
        draft = folder / f"{os.getpid()}.part"
        draft.write_bytes(built.read_bytes())
        draft.replace(folder / built.name)
    except OSError:
        return False
    return True


def _typed(folder: Path) -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(folder / "inference.so"))
    for name in ("bg_begin", "bg_report_of", "bg_summary_of", "bg_pilot_of"):
        getattr(loaded, name).restype = ctypes.c_void_p
    loaded.bg_explain.restype = ctypes.c_char_p
    return loaded
