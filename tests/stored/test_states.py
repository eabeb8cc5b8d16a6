"""A state that an earlier release saved goes on as it did there."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import adapters
from tests.stored import states

STORED = Path(__file__).parent


def each_state(versions):
    files = sorted(STORED.glob(f"v[{versions}]/states/*.safetensors"))
    return pytest.mark.parametrize("file", files, ids=lambda file: f"{file.parts[-3]}-{file.stem}")


def create(name, **options):
    return adapters.create(states.method_of(name), states.model(), **states.options(name), **options)


def loaded(file):
    """A new adapter, never calibrated, that has loaded the file's state."""
    state, adapter = load_file(file), create(file.stem)
    del state["next"]
    with nullcontext() if "origin" in state else pytest.warns(adapters.AdaptersWarning, match="did not record"):
        adapter.load_state_dict(state)
    return adapter


def assert_goes_on_as_stored(adapter, file):
    outputs = torch.stack([adapter(images) for images in states.batches()[2:]])
    torch.testing.assert_close(outputs, load_file(file)["next"], rtol=0, atol=1e-3)


@each_state("123")
def test_the_next_outputs_are_that_releases(file):
    assert_goes_on_as_stored(loaded(file), file)


@each_state("23")
def test_every_tensor_is_saved_again_under_its_name(file):
    """Two batches do not show all of a state, such as its counters. Format 1 had other names."""
    stored = {name: tensor for name, tensor in load_file(file).items() if name not in ("next", "layout", "origin")}
    again = loaded(file).state_dict()
    torch.testing.assert_close({name: again[name] for name in stored}, stored, rtol=0, atol=0)


def test_a_file_of_class_statistics():
    adapter = create("tent-pan", class_statistics=STORED / "v2" / "class-statistics.safetensors")
    for images in states.batches()[:2]:
        adapter(images)
    assert_goes_on_as_stored(adapter, STORED / "v2" / "states" / "tent-pan.safetensors")
