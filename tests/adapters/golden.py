"""The tiny models, inputs and traces of tests/golden."""

import json

from safetensors.torch import load_file

from tests.adapters.tiny import tiny_model
from tests.shared import ROOT

GOLDEN = ROOT / "tests" / "golden"
TRACES = {
    name: entry for file in sorted(GOLDEN.glob("*traces.json")) for name, entry in json.loads(file.read_text()).items()
}


def golden_model(kind):
    model = tiny_model(kind)
    model.load_state_dict(load_file(GOLDEN / f"model_{kind}.safetensors"))
    return model


def golden_inputs(name="images"):
    return load_file(GOLDEN / "inputs.safetensors")[name] / 255
