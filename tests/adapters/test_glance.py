"""The look at the class order, which a sweep's runs need not all repeat."""

import numpy as np
import pytest
import torch
from torch import nn

import adapters
import streams
from adapters import AdaptersError
from adapters.runs import questioning

MODEL = f"{__file__}:brightest_channel"


def brightest_channel():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(3), nn.Linear(3, 3, bias=False))
    nn.init.eye_(model[3].weight)
    return model


@pytest.fixture
def predicted(tmp_path, monkeypatch):
    """Runs on 90 reddish, greenish and bluish images, and returns how many batches were predicted."""
    labels, calls, predict = torch.arange(90) % 3, [], adapters.Session.predict
    noise = torch.randint(100, (90, 16, 16, 3), generator=torch.Generator().manual_seed(0))
    np.savez(tmp_path / "s.npz", images=(noise + 150 * torch.eye(3)[labels, None, None]).byte(), labels=labels)
    built = streams.build("folder", tmp_path / "b", source=tmp_path / "s.npz", protocol="online", domains=["clean"])
    monkeypatch.setattr(questioning, "_cleared", set())
    monkeypatch.setattr(adapters.Session, "predict", lambda *arguments: calls.append(1) or predict(*arguments))

    def run(**settings):
        calls.clear()
        usual = {"model": MODEL, "method": "tent", "batch_size": 30, "device": "cpu"}
        adapters.run(built.path, out=tmp_path / "r", overwrite=True, **usual | settings)
        return len(calls)

    return run


def test_a_worker_looks_once_at_runs_that_begin_alike(predicted, as_a_worker):
    assert [predicted(), predicted(lr=0.1), predicted(method="sar", top_layers=0), predicted(batch_size=45)] == [
        3,
        1,
        1,
        2,
    ]


def test_a_callers_process_remembers_nothing(predicted):
    assert [predicted(), predicted(lr=0.1)] == [3, 3]


def test_another_order_is_refused_each_time(predicted, as_a_worker, tmp_path):
    predicted()
    torch.save(brightest_channel().state_dict() | {"3.weight": torch.eye(3)[[1, 0, 2]]}, tmp_path / "swapped.pt")
    for lr in (0.1, 0.2):
        with pytest.raises(AdaptersError, match="another order"):
            predicted(weights=tmp_path / "swapped.pt", lr=lr)
