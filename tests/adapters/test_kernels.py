"""Our own CPU kernels, each against PyTorch's in float64."""

import random
from collections import Counter
from copy import deepcopy

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import adapters
from adapters.core.speed import kernels
from tests.adapters import awkward
from tests.adapters.test_methods import create, outputs
from tests.adapters.test_traces import check_trace
from tests.adapters.tiny import batches, same_state, tiny_model

pytestmark = [
    pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning"),
    pytest.mark.skipif(not kernels.are_available(torch.device("cpu")), reason="they are for other processors"),
]
ROUNDING = 2e-5  # of the largest value
STREAM = batches(4)


@pytest.fixture(autouse=True)
def on_any_batch(monkeypatch):
    monkeypatch.setattr(kernels, "FEWEST_IMAGES", 0)
    monkeypatch.setattr(kernels, "FEWEST_VALUES", 0)
    monkeypatch.setattr("adapters.core.speed.kernels.dispatch.FEWEST_PIXELS", 0)
    empty = torch.empty
    # What a kernel fails to write is NaN.
    monkeypatch.setattr(torch, "empty", lambda *shape, **named: poisoned(empty(*shape, **named)))
    torch.manual_seed(0)


def poisoned(tensor):
    return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


class Left(TorchDispatchMode):
    """The operations that are left to PyTorch, with the length of each one's first argument."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        if arguments and isinstance(arguments[0], torch.Tensor) and arguments[0].ndim:
            self.calls[operation.overloadpacket.__name__, len(arguments[0])] += 1
        return operation(*arguments, **named or {})

    def sizes(self, *names):
        return {size for name, size in self.calls if name in names}


def maps(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def assert_close(got, exact):
    assert got.shape == exact.shape
    assert (got - exact).abs().max() <= ROUNDING * exact.abs().max()


def checked(function, *given, dropped=(), usual=1):
    """Its output and all its gradients are PyTorch's, with no gradient for the `dropped` images."""

    def results(dtype):
        leaves = [each.detach().to(dtype).requires_grad_() for each in given]
        output = function(*leaves)
        gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
        gradient[list(dropped)] = 0
        return output.detach(), *torch.autograd.grad(output, leaves, gradient)

    with Left() as left, kernels.in_use(usual):
        ours = results(torch.float32)
    for got, exact in zip(ours, results(torch.float64), strict=True):
        assert_close(got, exact)
    return left


def some_of(count, draw):
    return draw.sample(range(count), draw.choice([0, count // 2, count]))


@pytest.mark.parametrize("seed", range(24))
def test_convolutions_of_any_size(seed, set_threads):
    draw = random.Random(seed)
    set_threads(draw.choice([1, 1, 3]))
    count, (inputs, width) = draw.randint(1, 7), draw.choices([16, 32, 48, 144], k=2)
    given = maps(count, inputs, *draw.choices([3, 4, 7, 8, 10, 21], k=2)), torch.randn(width, inputs, 3, 3)
    given += (torch.randn(width),) if seed % 2 else ()
    left = checked(lambda *each: F.conv2d(*each, padding=1), *given, dropped=some_of(count, draw))
    assert not left.sizes("convolution", "convolution_backward")


@pytest.mark.parametrize("seed", range(24))
def test_group_norms_of_any_size(seed, set_threads):
    draw = random.Random(seed)
    set_threads(draw.choice([1, 1, 3]))
    count, channels = draw.randint(1, 7), draw.choice([16, 48, 96])
    groups = draw.choice([1, 2, 8, channels])
    features = maps(count, channels, draw.randint(4, 20), draw.randint(1, 20)) + draw.choice([0, 30])
    affines, dropped = torch.randn(2, channels), some_of(count, draw)
    left = checked(lambda x, *each: F.group_norm(x, groups, *each), features, *affines, dropped=dropped)
    assert not left.sizes("native_group_norm", "native_group_norm_backward")


OTHER_FORMS = {
    "strided": lambda x, w: F.conv2d(x, w, stride=2, padding=1),
    "unpadded": F.conv2d,
    "padded one way": lambda x, w: F.conv2d(x, w, padding=(1, 0)),
    "dilated": lambda x, w: F.conv2d(x, w, padding=1, dilation=2),
    "grouped": lambda x, w: F.conv2d(x, w[:, :16], padding=1, groups=2),
    "transposed": lambda x, w: F.conv_transpose2d(x, w, padding=1),
    "not square": lambda x, w: F.conv2d(x, w[:, :, :1], padding=1),
    "with few outputs": lambda x, w: F.conv2d(x, w[:20], w[:20, 0, 0, 0], padding=1),
    "in the other layout": lambda x, w: F.conv2d(x.contiguous(), w, padding=1).view(len(x), -1),
    "on a crop": lambda x, w: F.conv2d(x[:, :, 1:], w, padding=1),
    "in one dimension": lambda x, w: F.conv1d(x.flatten(2), w[:, :, 0], padding=1),
    "with strided weights": lambda x, w: F.conv2d(x, w.transpose(0, 1).mT, w[:, 0, 0, 0], padding="same"),
    "a norm without weights": lambda x, w: F.group_norm(x, 4) * w.sum(),
    "a norm without a shift": lambda x, w: F.group_norm(x, 4, w[:, 0, 0, 0]),
    "a sliced activation": lambda x, w: (x * w[0, 0, 0, 0]).relu()[:, :, ::2],
    "a mean": lambda x, w: F.conv2d(x, w, padding=1).mean((2, 3)),
}


@pytest.mark.parametrize("form", OTHER_FORMS)
def test_other_forms_are_right_and_come_in_few_sizes(form):
    left = checked(OTHER_FORMS[form], maps(7, 32, 8, 8), torch.randn(32, 32, 3, 3), usual=12)
    assert left.sizes("convolution", "convolution_backward") <= {1, 2, 4}


def test_the_usual_batch_stays_whole():
    left = checked(OTHER_FORMS["strided"], maps(7, 32, 8, 8), torch.randn(32, 32, 3, 3), usual=7)
    assert left.sizes("convolution", "convolution_backward") == {7}


def test_wrong_shapes_are_still_errors():
    features = maps(2, 16, 8, 8)
    for weights in [(torch.ones(16, 32, 3, 3),), (torch.ones(32, 16, 3, 3), torch.ones(16))]:
        with kernels.in_use(2), pytest.raises(RuntimeError, match="size"):
            F.conv2d(features, *weights, padding=1)


def test_a_gradient_has_a_gradient():
    def sharpness(features, weight):
        output = F.group_norm(F.conv2d(features, weight, padding=1), 2, weight[0, :, 0, 0], weight[1, :, 0, 0])
        return torch.autograd.grad(output.square().sum(), features, create_graph=True)[0]

    checked(sharpness, maps(2, 16, 4, 4), torch.randn(16, 16, 3, 3))


@pytest.mark.parametrize("masked", [False, True])
def test_attention_and_linear_layers_leave_out_dropped_images(masked):
    def attend(tokens, weight):
        heads = F.linear(tokens, weight).view(6, 5, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mask = torch.linspace(0, 1, 25, dtype=tokens.dtype).view(5, 5) if masked else None
        return F.scaled_dot_product_attention(*heads, attn_mask=mask, scale=0.3)

    left = checked(attend, torch.randn(6, 5, 8), torch.randn(24, 8) / 3, dropped=[0, 2, 5])
    assert left.sizes("_scaled_dot_product_flash_attention_for_cpu_backward") == {6 if masked else 3}
    assert 3 * 5 in left.sizes("mm")


def test_a_gradient_that_is_not_finite_is_not_taken_for_zeros():
    features, gradient = maps(2, 16, 4, 4).requires_grad_(), torch.zeros(2, 16, 4, 4)
    gradient[1, -1, -1, -1] = torch.nan
    with kernels.in_use(2):
        F.conv2d(features, torch.ones(16, 16, 3, 3), padding=1).backward(gradient)
    assert features.grad.isnan().flatten(1).any(1).tolist() == [False, True]


def test_an_image_gets_the_same_bits_in_any_batch_and_thread(set_threads):
    features, block = maps(9, 16, 10, 10), nn.Sequential(nn.Conv2d(16, 32, 3, padding=1), nn.GroupNorm(8, 32))
    with kernels.in_use(9):
        set_threads(1)
        alone = block(features[4:5])
        set_threads(4)
        assert torch.equal(block(features)[4:5], alone)


def test_an_interruption_in_any_thread_reaches_the_caller(set_threads):
    from adapters.core.speed.kernels.batches import shared_out

    def work(share):
        if 5 in share:
            raise KeyboardInterrupt

    set_threads(3)
    with pytest.raises(KeyboardInterrupt):
        shared_out(work, torch.arange(6).numpy())


class Unusual(nn.Module):
    """One convolution that runs twice and has a hook, under whatever `around` does."""

    def __init__(self, around=lambda block, features: block(features)):
        super().__init__()
        torch.manual_seed(0)
        self.around, self.stem, self.head = around, nn.Conv2d(3, 16, 3, 2, 1), nn.Linear(16, 10)
        self.block = nn.Sequential(timm.layers.StdConv2d(16, 16, 3), nn.GroupNorm(4, 16), nn.SiLU(True))
        self.block[0].register_forward_hook(lambda _, __, output: output.mul_(2))

    def forward(self, images):
        features = self.stem(images)
        return 10 * self.head(self.around(self.block, features + self.block(features)).mean((2, 3)))


def freeing(block, features):
    with torch.no_grad():
        block[0](spare := 2 * features)
    spare.untyped_storage().resize_(0)
    return block(features)


def in_float64(block, features):
    weights = {name: weight.double() for name, weight in block.named_parameters()}
    return torch.func.functional_call(block, weights, features.double()).to(features.dtype)


MODELS = {
    "plain": Unusual,
    "checkpointed": lambda: Unusual(lambda block, x: checkpoint(block, x, use_reentrant=False)),
    "mixes images": lambda: Unusual(lambda block, x: block(x) - block(x.flip(0)).mean(0)),
    "views": lambda: Unusual(lambda block, x: block(x).view(len(x), -1).view(x.shape)),
    "mapped": lambda: Unusual(lambda block, x: block[1](torch.vmap(block[0])(x[:, None])[:, 0])),
    "frees its tensors": lambda: Unusual(freeing),
    "partly in float64": lambda: Unusual(in_float64),
    "with BatchNorm": awkward.plain,
    "a transformer": lambda: tiny_model("vit"),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_filtered_gradient_on_unusual_models(model):
    def gradient(dtype):
        (adapter := adapters.create("tent", MODELS[model]().to(dtype), save_memory=True)).prepare(STREAM[0].shape)
        logits = torch.cat([adapter.network(STREAM[0].to(dtype)), adapter.network(STREAM[1, :7].to(dtype))])
        return logits.detach(), adapter.gradient(adapters.entropy(logits)[::3].mean())

    for got, exact in zip(gradient(torch.float32), gradient(torch.float64), strict=True):
        assert_close(got, exact)


def test_a_models_own_autocast_and_dropout_are_as_they_were():
    def around(block, features):
        with torch.autocast("cpu"):
            return F.dropout(block[0](features).float())

    ours, plain = (create("source", model=Unusual(around), shortcuts=on) for on in (True, False))
    torch.testing.assert_close(ours(STREAM[0]), plain(STREAM[0]), atol=0.02, rtol=0)  # a few values round the other way


@pytest.mark.parametrize("method", ["tent", "eata", "sar", "roid", "cotta", "rmt"])
def test_methods_learn_the_same_and_resume_exactly(method):
    options = {"optimizer": "sgd"} | ({"e0": 1.8} if method in ("eata", "sar") else {})
    ours, restored, plain = (create(method, model=Unusual(), shortcuts=on, **options) for on in (True, True, False))
    with Left() as left:
        first = outputs(ours, STREAM[:2])
    restored.load_state_dict(ours.state_dict())
    last = outputs(ours, STREAM[2:])
    assert torch.equal(last, outputs(restored, STREAM[2:]))
    assert same_state(ours.state_dict(), restored.state_dict())
    assert_close(torch.cat([first, last]), outputs(plain, STREAM))
    assert ours.updates > 0
    assert not left.sizes("native_group_norm_backward")
    ours.reset()
    assert torch.equal(ours(STREAM[0]), first[0])


def test_weights_that_are_changed_from_outside_are_used():
    adapter = create("source", model=(model := Unusual()))
    adapter(STREAM[0])
    model.block[0].weight.data.neg_()
    assert_close(adapter.predict(STREAM[0]), deepcopy(model).double()(STREAM[0].double()))


def test_shortcuts_turn_them_off():
    with Left() as left:
        create("tent", model=Unusual(), shortcuts=False)(STREAM[0])
    assert left.sizes("native_group_norm_backward") == {16}


@pytest.mark.parametrize("name", ["tent_bn", "eata_bn", "sar_bn", "deyo_bn", "cotta_bn", "roid_bn", "sar_vit"])
def test_the_authors_numbers(name):
    check_trace(name)
