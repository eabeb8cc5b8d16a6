"""What is particular to trio. test_methods.py covers what it shares with the others."""

import pytest
import torch
from torch import nn

import adapters
import streams
from adapters.runs.feed import as_input


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    settings = {"domains": ["impulse_noise"], "protocol": "online", "workers": 1}
    benchmark = streams.build("digits", tmp_path_factory.mktemp("trio") / "b", **settings)
    pixels, labels = map(torch.from_numpy, next(benchmark.stream("impulse_noise").batches(600)))
    return as_input(pixels), labels


def accuracies(method, stream, digits):
    """Online, and then on all classes."""
    adapter, (images, labels) = adapters.create(method, adapters.load_model("digits")), digits
    online = torch.cat([adapter(images[batch]) for batch in stream.split(32)]).argmax(1) == labels[stream]
    return 100 * torch.stack([online.float().mean(), (adapter.predict(images).argmax(1) == labels).float().mean()])


def test_it_is_no_worse_than_doing_nothing_on_one_class_and_gains_on_all(digits):
    narrow = [(digits[1] == label).nonzero()[:, 0].repeat(4) for label in range(10)]
    source, trio = (sum(accuracies(name, stream, digits) for stream in narrow) / 10 for name in ("source", "trio"))
    assert (trio > source).all()
    source, trio = (accuracies(name, torch.arange(600), digits) for name in ("source", "trio"))
    assert (trio > source).all()


class Logits(nn.Module):
    """An image is its own logits, one for each channel, wherever it is moved."""

    def __init__(self, scale=1.0, masked=0):
        super().__init__()
        self.scale, self.masked = nn.Parameter(torch.tensor(scale)), masked

    def forward(self, images):
        return nn.functional.pad(20 * self.scale * images.mean((2, 3)), (0, self.masked), value=-1e9)


def flat_images(labels):
    noise = torch.rand(len(labels), 3, generator=torch.Generator().manual_seed(0))
    return (0.7 * noise + 0.3 * nn.functional.one_hot(labels, 3))[:, :, None, None].expand(-1, -1, 8, 8)


def bonus_after(labels, model):
    (adapter := adapters.create("trio", model))(flat_images(labels))
    return adapter.bonus


def test_it_leans_only_towards_a_class_that_fills_the_stream():
    assert not bonus_after(torch.arange(240) % 3, Logits()).any()
    assert (bonus_after(torch.full((240,), 2), Logits()) > 0).tolist() == [False, False, True]


def test_the_lean_follows_the_scale_of_the_logits_and_ignores_masked_classes():
    labels = torch.full((240,), 2)
    usual = bonus_after(labels, Logits())
    torch.testing.assert_close(bonus_after(labels, Logits(scale=0.25)), usual / 4)
    torch.testing.assert_close(bonus_after(labels, Logits(masked=5))[:3], usual)


def test_a_prediction_is_what_the_image_got_among_the_stream():
    """So a hold-out that is scored as deployed pays for the lean in full."""
    adapter, images = adapters.create("trio", Logits()), flat_images(torch.tensor([0] + [2] * 63))
    torch.testing.assert_close(adapter(images)[:1], adapter.predict(images[:1]))
    assert adapter.bonus[2] > 0
