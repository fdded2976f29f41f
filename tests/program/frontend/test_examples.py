"""The example programs against the same models as they were first written, without functions or matrices."""

import json
from pathlib import Path

import numpy as np
import pytest

from bayesgate.data.values import as_values
from bayesgate.program.frontend.interpreter import data_names
from bayesgate.program.frontend.source import Source
from bench.references import SHARED
from tests.programs import assert_same_density, target

EXAMPLES = Path(__file__).parents[3] / "examples" / "programs"
# A likely state of each.
STATES = {
    "hmm-example": [0.6, 0.1, 3, 9],
    "lotka-volterra": [0.55, 0.028, 0.8, 0.024, 34, 6, 0.25, 0.25],
    "gp-regr": [7, 2.4, 1.8],
    "gp-pois-regr": [5, 3, *np.linspace(1, -1, 11)],
}


@pytest.mark.skipif(not SHARED.is_dir(), reason="The shared posteriors are absent")
@pytest.mark.parametrize("name", STATES)
def test_an_example_has_the_density_of_its_longhand_form(name):
    data = json.loads((SHARED / "awkward" / f"{name}.json").read_text())
    states = STATES[name] * np.random.default_rng(0).uniform(0.9, 1.1, (10, len(STATES[name])))
    sources = (Source.read(folder / f"{name}.ppl") for folder in (EXAMPLES, SHARED / "awkward"))
    found, expected = (
        target(s.text.replace("1e-10", "1e-6"), as_values(data, data_names(s))).log_density(states)
        for s in sources
    )
    assert_same_density(found, expected)
