"""The reference posteriors in `shared/posteriors`, each with the program that it belongs to."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bayesgate.designs import FOLDER
from bayesgate.inference.diagnostics import Summary
from bayesgate.program.frontend.source import Source

SHARED = Path(__file__).resolve().parents[2] / "shared" / "posteriors"


@dataclass(frozen=True)
class Reference:
    """`moments` has the mean and sd of each value, under its name in the program."""

    name: str
    data: dict[str, Any]
    moments: dict[str, tuple[float, float]]
    folder: Path = field(default=FOLDER, kw_only=True)

    @property
    def source(self) -> Source:
        return Source.read(self.folder / f"{self.name}.ppl")

    def errors(self, found: Mapping[str, tuple[float, float]]) -> tuple[float, float]:
        """The worst error of a mean, in sds, and of an sd, as a share. Right is both under 0.1."""
        pairs = [(found[name], moments) for name, moments in self.moments.items()]
        return max(abs(a[0] - b[0]) / b[1] for a, b in pairs), max(abs(a[1] / b[1] - 1) for a, b in pairs)

    def errors_of(self, summaries: Mapping[str, Summary]) -> tuple[float, float]:
        return self.errors({name: (each.mean, each.sd) for name, each in summaries.items()})


def references(collection: str) -> list[Reference]:
    """Those of one folder, or none where it is absent. The programs of "statheros" and "posteriordb" ship."""
    found = []
    for path in sorted((SHARED / collection).glob("*.ppl")):
        data = json.loads(own.read_bytes()) if (own := path.with_suffix(".json")).exists() else {}
        right = json.loads(path.with_suffix(".right.json").read_bytes())["posterior"]
        moments = {name: (value["mean"], value["sd"]) for name, value in right.items()}
        found.append(Reference(path.stem, data, moments, folder=path.parent))
    if found:
        return found
    for path in sorted((SHARED / collection).glob("*.json")):
        content = json.loads(path.read_bytes())
        moments = {
            re.sub(r"\[(\d+)]", lambda match: f"[{int(match[1]) - 1}]", name): (value["mean"], value["sd"])
            for name, value in content["posterior"].items()
        }
        found.append(Reference(path.stem.partition("-")[0].replace("_", "-"), content["data"], moments))
    return found
