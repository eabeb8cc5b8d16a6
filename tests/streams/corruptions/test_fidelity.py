"""Against the original ImageNet-C and CIFAR-C generators, at the tolerances of the golden README."""

import numpy as np
import pytest

from streams.corruptions import CORRUPTIONS, corrupt
from tests.shared import needs_shared
from tests.streams.corruptions import golden

pytestmark = [needs_shared, pytest.mark.parametrize("severity", range(1, 6))]

REPLAYED = [
    *((name, 32) for name in ("glass_blur", "motion_blur", "snow", "frost", "fog", "elastic_transform", "spatter")),
    ("motion_blur", 224),
    ("frost", 224),
]


def assert_within_a_level(ours, theirs):
    distance = np.abs(ours.astype(int) - theirs)
    assert distance.max() <= 1
    assert distance.mean() < 0.1


@pytest.mark.parametrize("size", [32, 224])
@pytest.mark.parametrize("name", golden.DETERMINISTIC)
def test_exact_outputs(name, size, severity):
    for clean, expected in golden.exact_outputs(name, severity, size):
        assert_within_a_level(corrupt(clean, name, severity), expected)


@pytest.mark.parametrize(("name", "size"), REPLAYED)
def test_replayed_draws(name, size, severity, monkeypatch):
    recording = golden.Recording(name, severity, size)
    monkeypatch.setattr("streams.corruptions.draws.Draws", lambda key: recording)
    assert_within_a_level(corrupt(golden.photo("astronaut", size), name, severity), recording.output)


@pytest.mark.parametrize("size", [32, 224])
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_statistics(name, size, severity):
    # Only frost and fog have more than 200 reference draws, and their replays tell their severities apart.
    shares = golden.share_of_tolerance(corrupt, name, severity, size, most_draws=200)
    assert max(shares.values()) <= 1, shares
