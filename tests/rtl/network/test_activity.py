"""The check of an input's activity and form, against its model."""

import math

import numpy as np
import pytest
from amaranth import Const
from amaranth.sim import Simulator

from bayesgate.fixed.formats import Format
from bayesgate.network.monitor import activity, is_formless
from bayesgate.network.quantise.decision import Activity
from rtl.network.activity import ActivityCheck


@pytest.mark.parametrize("stall", [0.0, 0.5])
@pytest.mark.parametrize(("shape", "width"), [((8, 5, 1), 1), ((8, 3, 3), 4), ((9, 2, 2), 16)])
def test_it_equals_the_model_about_each_limit(shape, width, stall):
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(40, *shape))
    mixed = steps * rng.uniform(0, 3, (40, 1, 1, 1)) + 2 * steps.cumsum(axis=1)
    images = (128 + mixed * rng.uniform(0.3, 6, (40, 1, 1, 1))).clip(0, 255).astype(np.uint8)
    has_form = np.arange(shape[-1]) != 1
    limits = np.vstack([np.quantile(activity(images), [0.05, 0.95], axis=0), has_form]).astype(np.int64)
    check = Activity(shape, Format(8, signed=False), limits)
    unit = ActivityCheck(check, [Const(int(k), check.width) for k in limits.ravel()], width=width, frames=4)
    rows, found = images.reshape(len(images), -1), []
    beats = np.pad(rows, ((0, 0), (0, -math.prod(shape) % width))).reshape(-1, width)

    async def bench(context):
        sent = 0
        context.set(unit.o.ready, 1)
        while len(found) < len(images):
            offered = sent < len(beats) and rng.random() >= stall
            context.set(unit.i.valid, offered)
            context.set(
                unit.i.payload.elements.as_value(), int.from_bytes(beats[sent % len(beats)], "little")
            )
            *_, ready, valid, broken = await context.tick().sample(unit.i.ready, unit.o.valid, unit.o.payload)
            sent += offered and ready
            found.extend([bool(broken)] * valid)

    simulator = Simulator(unit)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    assert found == check.broken(rows).tolist()
    assert 0.1 < is_formless(images).mean() < 0.9
