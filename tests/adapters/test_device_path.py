"""What makes a step fast on a GPU, as far as a CPU can show it, and the same on CUDA."""

import pytest
import torch

import adapters
from tests.adapters.test_methods import LEARNERS, create, outputs
from tests.adapters.tiny import batches

WITHOUT_READ_BACK = ["tent", "eata", "sar", "steady"]


@pytest.mark.parametrize("method", WITHOUT_READ_BACK)
@pytest.mark.parametrize("kind", ["bn", "vit"])
def test_steps_run_on_the_meta_device(method, kind):
    """A meta tensor has no values, so any read-back or value-dependent shape raises."""
    adapter = create(method, kind, "meta")
    assert outputs(adapter, batches(3).to("meta")).shape == (3, 16, 10)


@pytest.mark.parametrize("method", ["tent", "eata", "sar"])
@pytest.mark.parametrize("kind", ["bn", "vit"])
def test_forward_passes_and_loss_have_no_graph_break(method, kind):
    """With the backward pass stood in for, a whole step is one graph, and gives the eager step's state."""
    compiled, eager = create(method, kind), create(method, kind)
    first, second = batches(2)
    for adapter in (compiled, eager):
        adapter(first)
        adapter.weights.gradient = lambda loss, theta=adapter.weights.values: loss.detach().expand_as(theta)
    torch.compiler.reset()
    compiled.adapt = torch.compile(compiled.adapt, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(second), eager(second))
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())


def test_compilation_and_precision_are_recorded(run):
    result = run(method="norm", compile=True, precision="bf16", domains=["contrast"])
    assert (result.options["compile"], result.options["precision"]) == (True, "bf16")


@pytest.mark.cuda
@pytest.mark.parametrize("method", WITHOUT_READ_BACK)
def test_no_synchronisation_on_cuda(method):
    adapter, stream = create(method, device="cuda"), batches(4).cuda()
    adapter(stream[0])
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = outputs(adapter, stream[1:])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.isfinite().all()


@pytest.mark.cuda
@pytest.mark.parametrize("method", LEARNERS)
def test_compiled_steps_equal_eager_ones_on_cuda(method):
    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        adapted = (create(method, device="cuda", optimizer="sgd", lr=1e-3, compile=on) for on in (True, False))
        torch.testing.assert_close(*(outputs(adapter, batches(5).cuda()) for adapter in adapted), atol=1e-2, rtol=0)


@pytest.mark.cuda
@pytest.mark.parametrize("method", adapters.METHODS)
def test_prefetching_through_pinned_memory_on_cuda(method, run):
    held, streamed = (run(method=method, device="cuda", lr=0, memory=memory).domains for memory in (1, 0))
    assert held == streamed
