"""A state that an earlier release saved goes on as it did there."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import adapters
from tests.stored import states

FILES = sorted(Path(__file__).parent.glob("v*/states/*.safetensors"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parts[-3]}-{file.stem}")
def test_the_next_outputs_are_that_releases(file):
    state, method = load_file(file), file.stem
    expected, adapter = state.pop("next"), adapters.create(method, states.model(), **states.options(method))
    with pytest.warns(adapters.AdaptersWarning, match="did not record"):
        adapter.load_state_dict(state)
    outputs = torch.stack([adapter(images) for images in states.batches()[2:]])
    torch.testing.assert_close(outputs, expected, rtol=0, atol=1e-3)
