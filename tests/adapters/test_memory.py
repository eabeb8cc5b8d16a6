"""What keeps memory flat on an endless stream. benchmarks/growth.py measures the memory itself."""

import gc
import random
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from adapters.core.speed.kernels import pieces
from tests.adapters.golden import save_golden_vgg
from tests.adapters.test_kernels import OTHER_FORMS, Left, assert_close, maps
from tests.adapters.test_methods import create, every_method
from tests.adapters.tiny import batches, same_state, shallow_vit, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")
CPU, USUAL = torch.device("cpu"), 15
RAGGED = [images[:count] for images, count in zip(batches(4), (USUAL, 11, 6, 13), strict=True)]
FEW_SIZES = {1, 2, 4, 8, 16, USUAL}


def serve(adapter, stream=RAGGED):
    for images in stream:
        adapter(images)


@pytest.fixture
def sizes_in_onednn(capfd):
    """Which batch sizes oneDNN itself says that it has run, so that no operation is overlooked."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this PyTorch has no oneDNN")

    def sizes(adapter):
        capfd.readouterr()
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            serve(adapter)
        lines = [line for line in capfd.readouterr().out.splitlines() if ",exec," in line and "reorder" not in line]
        found = {int(re.match(r"\D*(\d+)", line.split(",")[-2].removeprefix("g"))[1]) for line in lines}
        assert found
        return found

    return sizes


@every_method
def test_convolutions_come_in_few_sizes(method):
    adapter = create(method, batch_size=USUAL, shortcuts=False)
    with Left() as left:
        serve(adapter, [images[:3] for images in RAGGED[:1]] if method == "memo" else RAGGED[:3])
    assert set() < left.sizes("convolution", "convolution_backward") <= FEW_SIZES


@pytest.mark.parametrize("model", [tiny_model, shallow_vit])
def test_onednn_sees_few_sizes(sizes_in_onednn, model):
    assert sizes_in_onednn(create("roid", model=model(), monitor=True, em=True)) <= FEW_SIZES


def test_so_it_does_in_the_network_that_tells_styles_apart(sizes_in_onednn, tmp_path):
    adapter = create(
        "reservoir", batch_size=USUAL, style="vgg19", style_weights=save_golden_vgg(tmp_path / "vgg.safetensors")
    )
    assert sizes_in_onednn(adapter) <= FEW_SIZES


def test_so_it_does_in_bf16():
    with Left() as left:
        serve(create("roid", precision="bf16"))
    assert {USUAL, 1} <= left.sizes("convolution", "convolution_backward") <= FEW_SIZES


FORMS = OTHER_FORMS | {
    "gelu": lambda x, w: F.gelu(x.contiguous() * w[0, 0, 0, 0]),
    "gelu by tanh": lambda x, w: F.gelu(x.contiguous() * w[0, 0, 0, 0], approximate="tanh"),
    "gelu, transposed": lambda x, w: F.gelu(x.contiguous().mT * w[0, 0, 0, 0]),
    "gelu of one number": lambda x, w: x * F.gelu(w[0, 0, 0, 0]),
}


@pytest.mark.parametrize("form", FORMS)
def test_pieces_keep_values_gradients_and_layout(form):
    torch.manual_seed(0)
    count = random.Random(form).choice([3, 5, 6, 7, 11, 21])
    given = maps(count, 32, 8, 8).requires_grad_(), torch.randn(32, 32, 3, 3, requires_grad=True)

    def results():
        output = FORMS[form](*given)
        return output.detach(), *torch.autograd.grad(output.square().sum(), given)

    with pieces.for_sizes([count], 32, CPU):
        ours = results()
    plain = results()
    assert ours[0].stride() == plain[0].stride()
    for got, exact in zip(ours, plain, strict=True):
        assert_close(got, exact)


class Tiled(nn.Module):
    """It folds three strips of each image into the batch."""

    def __init__(self):
        super().__init__()
        self.network = tiny_model()

    def forward(self, images):
        return self.network(torch.cat(images.tensor_split([5, 10, 15], 2)[:3])).view(3, len(images), -1).mean(0)


@pytest.mark.parametrize("model", [tiny_model, Tiled])
def test_a_restart_after_odd_sizes_is_exact(model):
    served, restarted = (create("cotta", model=model(), batch_size=USUAL) for _ in range(2))
    serve(served)
    restarted.load_state_dict(served.state_dict())
    assert torch.equal(served(RAGGED[0]), restarted(RAGGED[0]))
    assert same_state(served.state_dict(), restarted.state_dict())


@every_method
def test_no_step_leaves_tensors_or_a_graph_behind(method):
    """Not even in a cycle, for which the collector comes late, as it cannot see how large a tensor is."""
    adapter, counts = create(method, monitor=True, em=True), []
    gc.freeze()  # or each count would go through all that the other tests have imported
    gc.disable()
    try:
        for images in batches(5, size=2 if method == "memo" else 8):
            adapter(images)
            counts.append(sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects()))
    finally:
        gc.enable()
        gc.unfreeze()
    assert counts[-1] == counts[-2] > 0
    assert not [name for name, tensor in adapter.assembly.state.live().items() if tensor.grad_fn]
