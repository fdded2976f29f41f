"""The real data sets that training is judged on, and the network that default settings make of each.

They are in the reference data beside the checkout. Networks are trained once and cached. To use some that
were trained elsewhere, such as on a GPU, set `BENCH_NETWORKS` to a folder that has them as NAME.bnn.
"""

from __future__ import annotations

import os
import tarfile
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bayesgate.data.dataset import Dataset
from bayesgate.data.layout import Layout
from bayesgate.network import file
from bayesgate.network.model import Network
from bayesgate.tools import cached
from bench.recipes import command, trained
from train import reading

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"
UCI_SPLITS = {"concrete": 20, "energy": 20, "protein": 5, "wine": 20, "yacht": 20}
_MOST_CYCLES = 3e7


@dataclass(frozen=True)
class Trained:
    """`training` includes the held-out inputs. In `test`, a class that training lacks has the label -1."""

    path: Path
    network: Network
    training: Dataset
    test: Dataset


def recipe(name: str) -> tuple[str, Path, str]:
    """The architecture, data and options of a name: they say how to read the data, and nothing else.

    The names are cwru, cwru-no-014, smartwatch, cifar10, and a UCI set with a split, such as wine-3.
    """
    match name:
        case "cwru":
            return "signal", FOLDER / "cwru" / "bearings.npz", ""
        case "cwru-no-014":
            return "signal", cached("data", [name], _without_014) / "bearings.npz", ""
        case "smartwatch":
            return "signal", FOLDER / "smartwatch", "--shape 128,6"
        case "cifar10":
            return "resnet", cached("data", [name], _unpack_cifar10) / "pictures", ""
    return (
        "tabular",
        cached("data", [name], lambda folder: _split(name, folder)) / "split.npz",
        "--regression",
    )


def network_file(name: str) -> Path:
    elsewhere = Path(os.environ.get("BENCH_NETWORKS", os.devnull), f"{name}.bnn")
    if elsewhere.is_file():
        return elsewhere
    architecture, data, options = recipe(name)
    return trained(architecture, str(data), options) / "network.bnn"


def train_all(names: Iterable[str]) -> None:
    """Fill the cache, a network on each core."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(network_file, names))


def load(name: str) -> Trained:
    path = network_file(name)
    network = file.load(path)
    training, test = reading.data(str(recipe(name)[1]), Layout(), network)
    assert test is not None
    return Trained(path, network, training, test)


def core_row(name: str, rate: int) -> list[object]:
    """Build the cheapest core of that rate, and hold it to the golden model: on the whole test set, unless
    that is too slow to simulate, and else on the build's own inputs.
    """
    path, data = network_file(name), ("--data", recipe(name)[1], "--out")
    with tempfile.TemporaryDirectory() as work:
        core, ours, golden = (Path(work, each) for each in ("core", "sim.csv", "run.csv"))
        report: dict[str, Any] = command(
            "rtl.build", "zedboard", path, "--target-fps", str(rate), "--out", core
        )
        simulated = report["check"] | {"cycles_per_image": report["cycles_per_image"]}
        tested = command("bayesgate", "run", path, *data, golden)["inputs"]
        if tested * report["cycles_per_image"] <= _MOST_CYCLES:
            simulated = command("sim", core, *data, ours)
            if ours.read_bytes() != golden.read_bytes():
                raise RuntimeError(f"{name}: the Verilog differs from the golden model")
    sizes = (report["resources"][key] for key in ("lut", "dsp", "bram36"))
    speed = round(1e8 / simulated["cycles_per_image"])
    return [name, speed, report["latency_cycles"], *sizes, report["logic_delay_ns"], simulated["inputs"]]


CORE_COLUMNS = ["Network", "Inputs/s", "Latency", "LUTs", "DSPs", "RAMB36", "Delay, ns", "Inputs bit-exact"]


def _without_014(folder: Path) -> None:
    with np.load(FOLDER / "cwru" / "bearings.npz") as arrays:
        kept = ~np.char.endswith(arrays["y_train"], "014")
        parts = {name: values[kept] if name.endswith("train") else values for name, values in arrays.items()}
    np.savez(folder / "bearings.npz", **parts)


def _unpack_cifar10(folder: Path) -> None:
    with tarfile.open(FOLDER / "cifar10" / "jpeg.tar.xz") as archive:
        archive.extractall(folder / "pictures", filter="data")


def _split(name: str, folder: Path) -> None:
    data, _, split = name.partition("-")
    with np.load(FOLDER / "uci" / f"{data}.npz") as arrays:
        x, y, test = arrays["x"], arrays["y"], arrays["test"][int(split)]
    np.savez(folder / "split.npz", x_train=x[~test], y_train=y[~test], x_test=x[test], y_test=y[test])
