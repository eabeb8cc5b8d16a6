"""Keeping less for the backward pass."""

import weakref
from copy import deepcopy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import adapters
from tests.adapters.test_methods import create, outputs
from tests.adapters.tiny import batches, same_state

pytestmark = [
    pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning"),
    pytest.mark.skipif(not hasattr(torch._C._autograd.SavedTensor, "unpack_hook"), reason="PyTorch is too old for it"),
]


class Held(TorchDispatchMode):
    """The memory that was allocated within it, and is still in use."""

    def __init__(self):
        super().__init__()
        self.storages = weakref.WeakSet()

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        made = operation(*arguments, **named or {})
        if not operation.is_view:
            self.storages.update(t.untyped_storage() for t in tree_leaves(made) if isinstance(t, torch.Tensor))
        return made

    def bytes(self):
        return sum(storage.nbytes() for storage in self.storages)


class Mixed(nn.Module):
    """Every kind of node that is slimmed, sizes that fill no whole word, and a ReLU whose output is needed whole."""

    def __init__(self, around=lambda block, features: block(features)):
        super().__init__()
        torch.manual_seed(0)
        self.around, self.head = around, nn.Linear(65, 10)
        self.stem = nn.Sequential(nn.Conv2d(3, 65, 2), nn.BatchNorm2d(65), nn.ReLU(True), nn.MaxPool2d(3, 2))
        self.block = nn.Sequential(nn.Conv2d(65, 65, 3, 1, 1, groups=5), nn.BatchNorm2d(65), nn.ReLU())
        self.top = nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Conv2d(65, 65, 1), nn.GroupNorm(5, 65))

    def forward(self, images):
        features = self.stem(images)
        features = F.relu((features * self.around(self.block, features)).transpose(2, 3)[:, :, 1:] - 0.1)
        return self.head(20 * self.top(features).mean((2, 3)))


@pytest.fixture
def poisoned(monkeypatch):
    """What is kept for its shape alone is NaN, so that using it would show."""
    empty = torch.empty_strided
    monkeypatch.setattr(torch, "empty_strided", lambda *given, **named: empty(*given, **named).fill_(torch.nan))


def assert_same_steps(method, model, device="cpu", **options):
    slim, plain = (create(method, model=model(), device=device, save_memory=on, **options) for on in (True, False))
    stream = batches(3, size=9).to(device)
    assert torch.equal(outputs(slim, stream), outputs(plain, stream))
    assert same_state(slim.state_dict(), plain.state_dict())
    assert not torch.equal(slim.weights.values, slim.weights.source)


def test_resnet50_keeps_under_half():
    model, images, held = torchvision.models.resnet50(), torch.rand(2, 3, 64, 64), {}
    for on in (None, False):
        adapter = adapters.create("tent", model, save_memory=on)
        adapter.prepare(images.shape)
        with Held() as memory:
            logits = adapter.network(images)
        held[on] = memory.bytes(), adapter.gradient(adapters.entropy(logits).mean())
    assert held[None][0] <= 0.5 * held[False][0]
    assert torch.equal(held[None][1], held[False][1])


@pytest.mark.parametrize("method", ["tent", "sar", "zerosiam", "rotta", "cotta"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_no_number_changes(poisoned, method, precision):
    assert_same_steps(method, Mixed, precision=precision, **{"sar": {"e0": 3}, "rotta": {"lr": 1}}.get(method, {}))


def widening(norm, bias=False, between=nn.Identity, around=lambda block, features: block(features)):
    model = Mixed(around)
    model.block = nn.Sequential(nn.Conv2d(65, 16, 1), nn.Conv2d(16, 65, 1, bias=bias), between(), norm(65))
    return model


class Doubling(nn.Module):
    def forward(self, features):
        with torch.no_grad():
            return features.mul_(2)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("norm", [nn.BatchNorm2d, partial(nn.GroupNorm, 5)])
@pytest.mark.parametrize(
    "form", [{}, {"bias": True}, {"between": Doubling}, {"around": partial(checkpoint, use_reentrant=False)}]
)
def test_a_widened_input_that_is_computed_again_is_the_same(poisoned, form, norm, precision):
    assert_same_steps("tent", lambda: widening(norm, **form), precision=precision)


def test_a_callers_autocast_does_not_reach_what_is_computed_again():
    with torch.autocast("cpu", torch.bfloat16):
        assert_same_steps("tent", lambda: widening(nn.BatchNorm2d))


def test_a_checkpointed_block_is_passed_over(poisoned):
    assert_same_steps("tent", lambda: Mixed(lambda block, features: checkpoint(block, features, use_reentrant=False)))


def test_a_convolution_that_learns_keeps_its_input(poisoned):
    """It is no `nn.Conv2d`, so only the graph shows that it learns."""

    class Learning(adapters.METHODS["tent"]):
        def trainable(self):
            return [self.model.kernel, *super().trainable()]

    def model():
        mixed = Mixed(lambda block, features: block(F.conv2d(features, mixed.kernel)))
        mixed.kernel = nn.Parameter(torch.randn(65, 65, 1, 1))
        return mixed

    assert_same_steps(Learning, model)


def test_overwriting_a_saved_output_is_still_an_error():
    with pytest.raises(RuntimeError, match="inplace"):
        create("tent", model=Mixed(lambda block, features: block(features).sub_(1)))(batches(1)[0])


@pytest.mark.cuda
def test_no_number_changes_on_cuda(poisoned):
    model = torchvision.models.resnet18(num_classes=10)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        assert_same_steps("tent", lambda: deepcopy(model), "cuda")
