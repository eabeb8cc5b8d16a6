"""Every method against the numbers that its authors' code gave."""

import json

import pytest
import torch
from safetensors.torch import load_file

import adapters
from adapters.core.augment import View
from tests.adapters.golden import GOLDEN, TRACES, golden_inputs, golden_model
from tests.shared import needs_shared

pytestmark = needs_shared


def replaying(method, trace, device):
    """The method with its random draws replaced by the recorded ones."""

    class Replay(adapters.METHODS[method]):
        def permutations(self, rows):
            return trace["permutations"].to(device)[self.steps, rows].long()

        def restored(self):
            mask = torch.zeros(len(self.weights.values), dtype=torch.bool)
            mask[trace[f"restore.{self.steps}"].long()] = True
            return mask.to(device)

        def view(self, images, number=None):
            if number is None:
                return images.flip(3)
            rolled = images.roll((number // 2 % 4 - 1, number // 8 - 1), (2, 3))
            return rolled.flip(3) if number % 2 else rolled

    return Replay


def check_trace(name, device="cpu", **extra):
    entry, trace = TRACES[name], load_file(GOLDEN / "traces" / f"{name}.safetensors")
    method = replaying(entry["method"], trace, device)
    optimizer = entry.get("optimizer", {})
    options = {key: value for key, value in (entry | optimizer).items() if key in method.Options.model_fields}
    model = golden_model(entry["model"]).to(device)
    before = {key: value.cpu().clone() for key, value in model.state_dict().items()}
    adapter = adapters.create(method, model, **options | {"optimizer": optimizer.get("name")}, **extra)
    if entry["method"] == "eata":
        adapter.calibrate(golden_inputs("fisher_images"))
        for key, fisher in adapter.weights.split(adapter.fisher.cpu()).items():
            assert (fisher - trace[f"fisher.{key}"]).abs().max() <= 1e-4 * trace[f"fisher.{key}"].max()

    batches = golden_inputs()[entry.get("batch_order", slice(None))]
    logits = torch.stack([adapter(images.to(device)) for images in batches]).cpu()

    assert (logits - trace["logits"]).abs().max() <= 1e-3
    assert (list(adapter.weights.named) if entry["trainable"] else []) == entry["trainable"]
    for key, value in model.state_dict().items():
        if key in entry["trainable"]:
            assert (value.cpu() - trace[f"final.{key}"]).abs().max() <= 2e-4, key
        else:
            assert torch.equal(value.cpu(), before[key]), key
    if entry["method"] == "cotta":
        for key, value in adapter.teacher_weights.named.items():
            assert (value.cpu() - trace[f"teacher.{key}"]).abs().max() <= 2e-4, key
    if selected := entry["per_step"].get("n_second_filter"):
        assert adapter.updates == sum(map(bool, selected))


@pytest.mark.parametrize("name", TRACES)
def test_trace(name):
    check_trace(name)


@pytest.mark.parametrize("name", [name for name, entry in TRACES.items() if "e0" in entry])
def test_trace_on_the_path_that_never_reads_back(name, monkeypatch):
    monkeypatch.setattr(adapters.Adapter, "reading_is_free", False)
    check_trace(name)


@pytest.mark.parametrize("name", ["tent_bn", "eata_bn", "sar_bn"])
def test_trace_compiled(name):
    check_trace(name, compile=True)


@pytest.mark.cuda
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("name", TRACES)
def test_trace_on_cuda(name, compile):
    if compile and TRACES[name]["model"] == "vit":
        pytest.skip("compiling twelve blocks for every method takes too long")
    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check_trace(name, "cuda", compile=compile)


@pytest.mark.parametrize("draw", range(4))
def test_cotta_augmentation(draw):
    recorded = load_file(GOLDEN / "cotta_augment.safetensors")
    view = View(**json.loads((GOLDEN / "cotta_augment.json").read_text())[draw])
    output = view.apply(recorded["images"] / 255, recorded["noise"][draw])
    assert (output - recorded["outputs"][draw]).abs().max() <= 1e-5
