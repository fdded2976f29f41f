"""Naming the values in a gradient kernel's draws, and judging whether they have converged."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bayesgate.fixed.dataflow import Array, batch_size
from bayesgate.inference.constants import MAX_R_HAT, MAX_SD_ERROR
from bayesgate.inference.diagnostics import Summary, summarise_each
from bayesgate.inference.model import Target

_SHOWN = 8


def reported(target: Target, states: Array, derived: list[Array]) -> tuple[dict[str, Array], list[str]]:
    """Each parameter and derived value, as (chains, draws), from states of (dimensions, draws, chains)
    and what `derive` made of them.

    Also the names that must converge. A parameter that is sampled by its standard score is given as the
    program wrote it.
    """
    model, labels, shown = target.model, list[str](), list[str]()
    for parameter in model.parameters:
        for names, name in ((labels, parameter.name), (shown, parameter.stands_for or parameter.name)):
            names += [
                name + f"[{','.join(map(str, index))}]" * bool(index) for index in np.ndindex(parameter.shape)
            ]
    values = dict(zip(labels, states.swapaxes(1, 2), strict=True))
    required = list(shown)
    sizes = {p.stands_for: p.shape for p in model.parameters}
    for (name, node, _), rows in zip(model.derived, derived, strict=True):
        indices = (
            np.ndindex(sizes.get(name) or rows.shape[:1]) if model.nodes[node].loop is not None else [()]
        )
        names = [name + f"[{','.join(map(str, index))}]" * bool(index) for index in indices]
        values.update(zip(names, rows.swapaxes(1, 2), strict=True))
        shown += names
    return {name: values[name] for name in shown}, required


def derive(target: Target, states: Array) -> list[Array]:
    """For each derived value an array of shape (rows, draws, chains), with NaN where it is undefined."""
    model, pooled = target.model, states.reshape(len(states), -1)
    loops = [model.nodes[node].loop for _, node, _ in model.derived]
    results = [np.empty((1 if loop is None else target.rows[loop], pooled.shape[1])) for loop in loops]
    find = target.schedule(node for _, *nodes in model.derived for node in nodes)
    batch = 4 * batch_size(target.rows, True)
    for start in range(0, pooled.shape[1] if results else 0, batch):
        found = find(pooled[:, start : start + batch].T)
        for result, (_, node, defined) in zip(results, model.derived, strict=True):
            part = result[:, start : start + batch]
            part[:] = found[node]
            if not found[defined].all():
                np.copyto(part, np.nan, where=found[defined] == 0)
    return [result.reshape(-1, *states.shape[1:]) for result in results]


@dataclass(frozen=True)
class Verdict:
    """The summaries of some values, and what each lacks of an effective sample size of `ess`."""

    summaries: dict[str, Summary]
    ess: int

    def _lacks(self, name: str) -> tuple[dict[str, float], float]:
        """By what factor the draws must grow: for each failing of the chains, and for the sd to be known."""
        found = self.summaries[name]
        if not math.isfinite(found.mean):
            return {"is undefined in some draws": math.inf}, 0
        if found.sd == 0 or not math.isfinite(found.ess + found.sd_error):
            return {}, 0
        failings = {
            f"has an effective sample size of {found.ess:,.0f}": self.ess / found.ess,
            f"has an R-hat of {found.r_hat:.3f}": (found.r_hat - 1) / (MAX_R_HAT - 1),
        }
        return failings, (found.sd_error / MAX_SD_ERROR) ** 2

    def shortfall(self, names: Iterable[str], sds_within: float = 0) -> float:
        """By what factor the draws must grow. With `sds_within`, sds count too, and nothing beyond it."""
        factors = []
        for name in self.summaries.keys() & names:
            failings, for_sd = self._lacks(name)
            each = [*failings.values(), for_sd] if sds_within else failings.values()
            factors += [factor for factor in each if factor <= (sds_within or math.inf)]
        return max(factors, default=0)

    def is_stuck(self, earlier: Verdict | None) -> bool:
        """Whether chains that disagree have gained next to nothing by running several times as long."""
        return earlier is not None and any(
            found.r_hat > 1.1 and found.ess < 1.3 * earlier.summaries.get(name, found).ess
            for name, found in self.summaries.items()
        )

    def doubted(self) -> list[str]:
        return [name for name in self.summaries if self._complaint(name)]

    def complaints(self, names: Iterable[str]) -> list[str]:
        return [text for name in names if name in self.summaries and (text := self._complaint(name))]

    def listed(self, names: Iterable[str]) -> str:
        texts = self.complaints(sorted(names, key=lambda name: -self.shortfall([name])))
        return "".join(f"\n  {text}" for text in texts[:_SHOWN]) + "\n  and others" * (len(texts) > _SHOWN)

    def _complaint(self, name: str) -> str:
        found, (failings, for_sd) = self.summaries[name], self._lacks(name)
        failings[f"has an sd that is uncertain by {found.sd_error:.1%}"] = for_sd
        texts = " and ".join(text for text, factor in failings.items() if factor > 1)
        return texts and f"{name} (mean {found.mean:.4g}, sd {found.sd:.3g}) {texts}"


def judge(values: Mapping[str, Array], ess: int, only: Collection[str] | None = None) -> Verdict:
    names = list(only or values)
    return Verdict(dict(zip(names, summarise_each(values[name] for name in names), strict=True)), ess)
