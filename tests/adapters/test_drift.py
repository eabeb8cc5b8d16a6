"""The paper's analysis of β-drift."""

import pytest
import torch
from torch import nn

import adapters
from adapters.runs.scoring.drift import add_drift, pull_back
from tests.adapters.tiny import batches, tiny_model


def test_before_a_linear_head_the_pull_back_is_the_classes_weights():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(768, 8), nn.BatchNorm1d(8), nn.Linear(8, 10))
    adapter, (images,) = adapters.create("tent", model), batches(1)
    adapter.prepare(images.shape)
    towards, drift = model[3].weight[[2, 5]].mean(0), {}
    model[2].bias.data += 2 * towards
    model[2].weight.data += 0.5
    add_drift(adapter, pull_back(adapter, images, [2, 5]), drift)
    found = drift["2"].beta + drift["2"].gamma + drift["2"].alignment
    assert found == pytest.approx([2 * towards.norm().item(), 0.5 * 8**0.5, 1], rel=1e-5)


def test_on_one_class_the_last_shift_drifts_towards_it():
    model, stream = tiny_model(), batches(20)
    model.fc.bias.data[3] += 8
    adapter, drift = adapters.create("tent", model, optimizer="sgd"), {}
    for images in stream:
        adapter(images)
    add_drift(adapter, pull_back(adapter, stream[0], [3]), drift)
    assert drift["layer4.1"].alignment[0] > 0.5


def test_measuring_drift_leaves_the_run_as_it_was(run):
    plain, measured = (run(drift=drift).domains["contrast"] for drift in (False, True))
    assert (plain.curve, plain.online_acc, plain.drift) == (measured.curve, measured.online_acc, {})
    assert list(measured.drift) == ["stem.1", "layer1.1", "layer2.1", "layer3.1", "layer4.1"]
    assert all(layer.beta[0] == 0 < layer.beta[1] < layer.beta[-1] for layer in measured.drift.values())
