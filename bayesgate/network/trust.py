"""Make a network's uncertainty mean something, whether it was trained here or imported.

`finish` takes these steps in order:

1. `gains`: a gain on each channel's variance, against Monte Carlo over the weights;
2. `likelihood`: a temperature for classes, or the noise of a regression, from held-out labels;
3. `prototypes`: a monitor that knows the usual features of the training data;
4. `conformal`: the two thresholds to abstain by, from held-out inputs;
5. the inputs from which the quantiser will choose formats.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesgate.data.dataset import MAX_HELD_OUT, Dataset
from bayesgate.errors import UserError
from bayesgate.host.predictions import Head
from bayesgate.network import conformal, likelihood, prototypes
from bayesgate.network.gains import with_gains
from bayesgate.network.model import Network
from bayesgate.network.moments import Moments, outputs_and_features
from bayesgate.network.monitor import Monitor, can_check_form, is_formless
from bayesgate.network.quantise.widths import choose_calibration

_MONITOR_INPUTS = 5000
_MONITOR_VALUES = 1 << 24
"""A monitor is fitted to fewer inputs where their features would be more values than this."""
_ACTIVITY_INPUTS = 20_000
_MOST_FORMLESS = 0.002
"""The share of the training images that a check of form may refuse."""


def split(data: Dataset) -> tuple[Dataset, Dataset]:
    """The two parts that `finish` takes, from data that the network was not trained on.

    Half are held out, and at most `MAX_HELD_OUT`. Recordings stay whole, unless there is only one: it is
    then cut in time.
    """
    if len(data) < 2:
        raise UserError("One input cannot show what is usual. Supply a few hundred like those to come")
    share = min(0.5, MAX_HELD_OUT / len(data))
    if data.recordings is not None and len(np.unique(data.recordings)) == 1:
        cut = len(data) - round(share * len(data))
        return data.take(slice(cut)), data.take(slice(cut, None))
    # Nothing is trained on the first part, so it need not have every class.
    kept, held = replace(data, classes=()).hold_out(share)
    return replace(kept, classes=data.classes), replace(held, classes=data.classes)


def finish(
    network: Network,
    inputs: NDArray,
    labels: NDArray | None,
    held_inputs: NDArray,
    held_labels: NDArray | None,
    *,
    reject_rate: float | None = None,
    error_rate: float | None = None,
    recordings: NDArray | None = None,
    calibrate: bool = True,
    seed: int = 0,
) -> Network:
    """The network ready to be saved, given its training data and held-out data, as the user supplies them.

    Args:
        reject_rate: The share of familiar inputs to abstain on. Without either rate, it is 5%.
        error_rate: In its place, the share of the answers that may be wrong.
        recordings: For each held-out input, the recording that it is part of.
        calibrate: Fit a temperature. Without it, the distribution over weights stays as it is.
    """
    labelled = 0 if held_labels is None else len(held_labels)
    conformal.check_rates(reject_rate, error_rate, task=network.head.task, held=labelled)
    rng = np.random.default_rng(seed)
    layer = prototypes.feature_layer(network)
    size = math.prod(network.shapes[layer + 1])
    order = rng.permutation(len(inputs))
    rows = order[: max(64, min(_MONITOR_INPUTS, _MONITOR_VALUES // size))]
    network = with_gains(network, inputs[rows], rng)
    outputs, held_features = _finite(network, held_inputs, layer)

    if held_labels is not None and network.head.predicts_noise:
        network, outputs = likelihood.with_noise_level(network, outputs, held_labels)
    elif held_labels is not None and network.head.task == "classification" and calibrate:
        network, outputs = likelihood.with_temperature(network, outputs, held_labels)
    if layer == len(network.layers) - 1:
        held_features = outputs.mean
    usual, features = _finite(network, inputs[rows], layer)
    head = network.head
    if held_labels is not None and head.task == "regression" and not head.predicts_noise:
        noise = likelihood.noise_variance(head, outputs, held_labels)
        if labels is not None:
            # A few held-out targets may be lucky, and there is no less noise than the network was fitted to.
            noise = tuple(map(max, noise, likelihood.noise_variance(head, usual, labels[rows])))
        head = replace(head, noise_variance=noise)

    recipe, affordable = prototypes.recipe_for(network.input), prototypes.affordable(network, size)
    monitor, doubt_weight = prototypes.fit_monitor(
        layer, features, head.predict(*usual), recipe, affordable, rng
    )
    monitor = replace(monitor, activity=prototypes.activity_limits(inputs[order[:_ACTIVITY_INPUTS]]))
    head = replace(head, score="features", patterns=(), doubt_weight=doubt_weight)

    def with_thresholds(monitor: Monitor) -> tuple[Head, dict[str, Any]]:
        held = head.predict(*outputs, novelty=monitor.novelty(held_features, held_inputs))
        return conformal.with_thresholds(
            head, held, held_labels, recordings, reject_rate=reject_rate, error_rate=error_rate
        )

    draft = replace(network, head=with_thresholds(monitor)[0], monitor=monitor)
    monitor = _with_check_of_form(draft, inputs[rows], rng)
    head, facts = with_thresholds(monitor)

    chosen = choose_calibration(network, inputs)
    return replace(
        network,
        head=head,
        monitor=monitor,
        calibration=inputs[chosen],
        calibration_labels=None if labels is None else labels[chosen],
        notes=network.notes | {"abstention": facts},
    )


def _with_check_of_form(network: Network, inputs: NDArray, rng: np.random.Generator) -> Monitor:
    """Features can take faint noise for a faint image. A check of the input tells them apart, and costs some
    hardware, so it is added only if the network answers such noise and its own images have form.
    """
    monitor = network.monitor
    assert monitor is not None
    if monitor.activity is None or not can_check_form(inputs.shape[1:], inputs.dtype):
        return monitor
    smooth = is_formless(inputs).mean(axis=0) <= _MOST_FORMLESS / inputs.shape[-1]
    levels, spreads = np.meshgrid(
        [inputs.mean() / 4, inputs.mean(), 128], inputs.std() / np.array([2, 4, 8, 16])
    )
    noise = rng.normal(levels.ravel(), spreads.ravel(), (*inputs.shape[1:], levels.size))
    noise = np.moveaxis(noise, -1, 0).clip(0, 255).astype(np.uint8)
    outputs, features = outputs_and_features(network, noise, monitor.layer)
    if (
        not smooth.any()
        or network.head.predict(*outputs, novelty=monitor.novelty(features, noise)).abstain.all()
    ):
        return monitor
    return replace(monitor, activity=np.vstack([monitor.activity, smooth]))


def _finite(network: Network, inputs: NDArray, layer: int) -> tuple[Moments, NDArray]:
    outputs, features = outputs_and_features(network, inputs, layer)
    if not np.isfinite(outputs).all():
        raise UserError(
            "The network's outputs are not finite on these inputs. Are they scaled as it expects?"
        )
    return outputs, features
