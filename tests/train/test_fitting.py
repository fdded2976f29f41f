from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from bayesgate.data.dataset import Dataset
from bayesgate.data.inputs import read
from bayesgate.errors import UserError
from bayesgate.network import file, gains, metrics
from bayesgate.network.layers import Activation, Dense
from bayesgate.network.model import Input, Network
from bayesgate.network.moments import propagate
from bayesgate.network.quantise.widths import quantise
from train import architecture, selection
from train.architecture import Architecture
from train.assessment import in_fixed_point, in_float, score
from train.fitting import fit
from train.settings import Augmentation, Schedule

SMALL = Architecture("small", ({"dense": 8},), {}, "quadratic")


def blobs(count=200):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 2
    return Dataset(rng.normal(size=(count, 3)) + 3 * labels[:, None], labels, ("a", "b"))


def test_the_fast_preset_learns_real_digits_and_survives_fixed_point(shared):
    digits = read(shared / "data" / "mnist").take(slice(7000))
    hidden = {"conv": 8, "kernel": 4, "stride": 4}, {"conv": 8, "kernel": 3, "stride": 2}, {"dense": 80}
    schedule = Schedule(epochs=8, held_out=0.2)
    trained = fit(Architecture("cnn", hidden, {}, "quadratic"), digits, preset="fast", schedule=schedule)
    network, held = trained.network, trained.held_out
    assert (trained.uncompressed.weight_count, network.weight_count) == (
        7264,
        128 + 576 // 4 + 5760 // 4 + 800,
    )
    exact, fixed = in_float(network, held.inputs), in_fixed_point(quantise(network), held.inputs)
    assert score(fixed, held)["accuracy"] > 0.88
    assert score(fixed, held)["ece"] < 0.03
    assert np.mean(exact.prediction == fixed.prediction) > 0.995
    assert 0.8 < gains.variance_ratio(network, held.inputs[:50], np.random.default_rng(1)) < 1.25
    dim = np.random.default_rng(2).integers(0, 60, (100, 28, 28, 1), dtype=np.uint8)
    assert in_float(network, dim).abstain.mean() > 0.95


def test_what_is_exported_is_as_good_as_was_reported_under_a_strong_prior(shared):
    """Bayesian filters, squared and averaged: their mean weights say little about the network."""
    bearings = read(shared / "data" / "cwru" / "bearings.npz")
    known = [index for index, name in enumerate(bearings.classes) if not name.endswith("014")]
    bearings = bearings.take(np.isin(bearings.labels, known))
    bearings = replace(bearings, inputs=bearings.inputs[:, :128])
    hidden = {"conv": 16, "kernel": 16, "stride": 4}, {"conv": 16, "stride": 2}
    hidden += {"pool": "average", "size": "all"}, {"dense": 16}
    seen = []
    trained = fit(
        Architecture("filters", hidden, {}, "quadratic"),
        bearings,
        schedule=Schedule(epochs=40, kl_weight=0.3, learning_rate=0.05),
        augmentation=Augmentation(shift=0),
        report=lambda *progress: seen.append(progress[-1]),
    )
    held = trained.held_out
    exported = score(in_float(trained.network, held.inputs), held)["accuracy"]
    assert exported > 0.85
    assert exported == pytest.approx(selection.best([each for each in seen if each]).accuracy, abs=0.01)


def test_a_regression_tells_noisy_inputs_from_quiet_ones_in_the_core_too():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4000, 2))
    sd = 0.05 * 10 ** (x[:, :1] / 2 + 0.5)
    data = Dataset(x, np.sin(3 * x[:, 1:]) + rng.normal(0, sd))
    schedule = Schedule(epochs=60, kl_weight=0.5)
    network = fit(
        replace(SMALL, activation="relu", hidden=({"dense": 24},)), data.take(slice(2000)), schedule=schedule
    ).network
    found = in_fixed_point(quantise(network), x[2000:])
    assert np.median(np.abs(np.log(found.noise_sd / sd[2000:]))) < 0.25
    assert 0 < np.median(found.model_sd / found.noise_sd) < 0.6
    for half in (x[2000:, 0] < 0, x[2000:, 0] > 0):
        assert 0.85 < metrics.coverage(found.mean[half], found.sd[half], data.labels[2000:][half]) < 0.95


def test_a_trained_network_is_fine_tuned_for_a_preset():
    rng = np.random.default_rng(0)
    first, last = rng.normal(size=(6, 16)) * 30, rng.normal(size=(16, 3)) / 30
    layers = Dense.certain(first, rng.normal(size=16)), Activation("relu"), Dense.certain(last, np.zeros(3))
    inputs = rng.normal(size=(1500, 6))
    source = Network(Input((6,), "real"), layers, inputs[:50])
    data = Dataset(inputs, propagate(source, inputs).mean.argmax(axis=1), ("0", "1", "2"))
    trained = fit(source, data, preset="narrow", schedule=Schedule(epochs=30))
    assert trained.uncompressed is source
    hidden, _, output = trained.network.layers
    assert (hidden.random, output.random, hidden.storage.weight_bits) == (False, True, 5)
    assert np.corrcoef(hidden.weight_mean.ravel(), first.ravel())[0, 1] > 0.9
    held = trained.held_out
    assert score(in_fixed_point(quantise(trained.network), held.inputs), held)["accuracy"] > 0.92
    with pytest.raises(UserError, match="1 inputs are of a class that the network does not have"):
        fit(source, replace(data, labels=np.append(data.labels[1:], -1)))


def test_a_regression_on_awkward_units_has_honest_intervals():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 2))
    inputs = np.column_stack([1e9 + x[:, 0], 1e-6 * x[:, 1], np.full(3000, 7.0)])
    data = Dataset(inputs, 500 + 100 * (x[:, :1] ** 2 + x[:, 1:]) + rng.normal(0, 5, (3000, 1)))
    network = fit(SMALL, data.take(slice(2000)), schedule=Schedule(epochs=100)).network
    new = data.take(slice(2000, None))
    figures = score(in_fixed_point(quantise(network), new.inputs), new)
    assert figures["rmse"] < 7
    assert 0.85 < figures["coverage"] < 0.95


def test_the_seed_decides_every_byte():
    runs = (fit(SMALL, blobs(), schedule=Schedule(epochs=20, seed=seed)).network for seed in (1, 1, 2))
    first, again, other = runs
    assert file.to_bytes(first) == file.to_bytes(again)
    assert not np.allclose(first.layers[0].weight_mean, other.layers[0].weight_mean)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (Dataset(blobs().inputs), {}, "no labels"),
        (blobs(10), {}, "at least 20"),
        (blobs().take(slice(0, None, 2)), {}, "same label"),
        (Dataset(np.ones((200, 3)), blobs().labels, ("a", "b")), {}, "Every input is the same"),
        (blobs(), {"augmentation": Augmentation(mirror=True)}, "is for images"),
        (blobs(), {"schedule": Schedule(held_out=0.001)}, "--held-out"),
        (blobs(), {"schedule": Schedule(reject_rate=5)}, "reject rate"),
        (blobs(), {"schedule": Schedule(epochs=20, learning_rate=1e6)}, "diverged"),
    ],
)
def test_what_cannot_be_learnt_is_refused(data, settings, message):
    with pytest.raises(UserError, match=message):
        fit(architecture.read("tabular"), data, **settings)


def test_the_papers_svhn_row_is_measured_when_its_files_are_given(tmp_path):
    from bench.paper import svhn_row

    rng = np.random.default_rng(0)
    for split, count in (("train", 400), ("test", 60)):
        labels = rng.choice([1, 2, 10], count)
        images = rng.integers(0, 100, (32, 32, 3, count)) + 100 * (np.arange(3)[:, None] == labels % 10)
        savemat(tmp_path / f"{split}_32x32.mat", {"X": images.astype(np.uint8), "y": labels[:, None]})
    assert "not measured" in svhn_row("square", None)[2]
    assert svhn_row("square", str(tmp_path), "--epochs 8 --batch 32")[2] == "100.00% (81.05%)"
