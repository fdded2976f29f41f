import numpy as np
import pytest

import bayesgate
from bayesgate.designs import FOLDER


def test_a_shipped_network_predicts_its_samples_and_abstains_on_noise():
    samples, predictor = np.load(FOLDER / "samples/mnist.npz"), bayesgate.Predictor("fc3l-mnist")
    assert (predictor.predict(samples["images"]).prediction == samples["labels"]).mean() > 0.97
    noise = predictor.predict(np.random.default_rng(0).integers(0, 256, (28, 28)))
    assert noise.abstain.tolist() == [True] and noise.entropy[0] > 1


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.bnn")))
@pytest.mark.parametrize(("level", "spread"), [(30, 40), (128, 50)])
def test_every_shipped_network_doubts_a_formless_image(name, level, spread):
    images = np.random.default_rng(0).normal(level, spread, (50, 28, 28)).clip(0, 255).astype(np.uint8)
    answers = bayesgate.Predictor(name).predict(images)
    assert answers.abstain.mean() > 0.9
    # The fast networks were trained on digits alone, so their doubt is the monitor's and not the softmax's.
    assert name.endswith("-fast") or answers.entropy.mean() > 1.4


@pytest.mark.parametrize("spread", [3, 10, 20])
def test_a_check_of_form_refuses_noise_however_faint(spread):
    images = np.random.default_rng(0).normal(spread, spread, (50, 28, 28)).clip(0, 255).astype(np.uint8)
    assert bayesgate.Predictor("lenet5-mnist-fast").predict(images).abstain.all()


def test_a_program_is_refused():
    with pytest.raises(bayesgate.UserError, match="a program, not a network"):
        bayesgate.Predictor("burglar-alarm")
