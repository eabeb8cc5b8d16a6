"""An adapter in a user's own loop: bad batches, loaders, and saving what was learnt."""

import itertools
import warnings

import pytest
import torch
from safetensors.torch import load_file, save_file, save_model
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import adapters
from adapters import AdaptersError, AdaptersWarning
from adapters.core.speed import compiled
from tests.adapters.test_methods import NEED_A_VIT, create, every_method
from tests.adapters.tiny import MODEL, batches, same_state, shallow_vit, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")
GOOD, NEXT = batches(2)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (GOOD / 0, "NaN or infinite"),
        (GOOD * 255, "ranges from"),
        (GOOD * 1e30, "ranges from"),
        (GOOD[:0], "shape"),
        (GOOD[0], "shape"),
        (GOOD[:, :1], "channel"),
        (GOOD.byte(), "uint8"),
        (GOOD.numpy(), "ndarray"),
        (GOOD[..., :8], "one size"),  # found only once the step has begun
    ],
)
def test_a_bad_batch_is_named_and_forgotten(bad, cause):
    adapter = create("rotta")
    adapter(GOOD)
    state = adapter.state_dict()
    with pytest.raises(AdaptersError, match=cause):
        adapter(bad)
    assert same_state(adapter.state_dict(), state)


@pytest.mark.parametrize("bad", [GOOD[:2] / 0, GOOD[:2, :1]])
def test_a_bad_first_batch_settles_nothing(bad):
    hit, spared = create("tent"), create("tent")
    with pytest.raises(AdaptersError):
        hit(bad)
    assert torch.equal(hit(GOOD), spared(GOOD))
    assert (hit.options, hit(NEXT).tolist()) == (spared.options, spared(NEXT).tolist())


def test_only_a_change_of_unit_is_refused():
    in_bytes, in_ones = create("tent"), create("tent")
    for images in (GOOD / 1000, NEXT, 0 * GOOD):
        in_ones(images)
    with pytest.warns(AdaptersWarning, match="0–255"):
        in_bytes(255 * GOOD)
    in_bytes((3 * NEXT).round())  # a dark frame
    with pytest.raises(AdaptersError, match="ranges from"):
        in_bytes(NEXT)


def test_calibrate_takes_a_loader_in_any_form_and_stops_at_its_bound(monkeypatch):
    monkeypatch.setattr(adapters.METHODS["eata"], "calibration_images", 40)
    images, labels, taken = batches(3).flatten(0, 1), torch.arange(48) % 10, []

    def endless():
        for batch in itertools.cycle(images.split(16)):
            taken.append(batch)
            yield batch

    def fisher(loader):
        adapter = create("eata", batch_size=16)
        adapter.calibrate(loader)
        adapter.reset()
        return adapter.fisher

    expected = fisher(images[:40].split(16))
    dictionaries = ({"index": y, "image": x} for x, y in DataLoader(TensorDataset(images, labels), 16))
    for loader in (DataLoader(TensorDataset(images, labels), 16), dictionaries, images, endless()):
        assert torch.equal(fisher(loader), expected)
    assert expected.any()
    assert len(taken) == 3
    with pytest.raises(AdaptersError, match="empty"):
        fisher([])


@pytest.mark.parametrize("method", ["petta", "santa", "rmt"])
def test_source_images_are_asked_for(method):
    with pytest.raises(AdaptersError, match="calibrate"):
        adapters.create(method, tiny_model())(GOOD)


@pytest.mark.parametrize(("loader", "cause"), [([GOOD], "labelled"), ([(GOOD, torch.arange(16))], "from 0 to 9")])
def test_source_labels_are_checked(loader, cause):
    with pytest.raises(AdaptersError, match=cause):
        adapters.create("santa", tiny_model()).calibrate(loader)


@every_method
def test_an_export_is_served_by_stock_tools_or_says_why_not(method, tmp_path):
    adapter, last = create(method), NEXT[:8]
    adapter(GOOD[:8]), adapter(last)
    if method in ("unmix", "note"):
        with pytest.raises(AdaptersError, match="statistics of its own"):
            adapter.export()
        return
    state = adapter.state_dict()
    with warnings.catch_warnings(record=True, action="always") as said:
        save_file(adapter.export().state_dict(), tmp_path / "w.safetensors")
    served = (shallow_vit if method in NEED_A_VIT else tiny_model)(seed=1).eval()
    served.load_state_dict(load_file(tmp_path / "w.safetensors"))
    one_by_one = torch.cat([served(image[None]) for image in last])
    warned = any("does more than run its model" in str(warning.message) for warning in said)
    do_more = ("trio", "lame", "stata", "tda", "zero", "roid", "cmf", "asr", "memo", "rmt", "foa", "dpcore")
    assert warned == (method in do_more)
    assert warned or torch.allclose(one_by_one, adapter.predict(last), atol=1e-3)
    assert same_state(adapter.state_dict(), state)


def test_an_export_sheds_wrappers_and_needs_a_batch():
    adapter = create("tent", model=nn.DataParallel(torch.compile(tiny_model(), backend="eager")))
    with pytest.raises(AdaptersError, match="no last batch"):
        adapter.export()
    assert adapter.export(GOOD).state_dict().keys() == tiny_model().state_dict().keys()


def test_the_model_itself_can_still_be_saved(tmp_path):
    adapter = create("cotta")
    adapter(GOOD)
    save_model(adapter.model, tmp_path / "w.safetensors")
    assert same_state(adapters.load_model(MODEL, tmp_path / "w.safetensors").state_dict(), adapter.model.state_dict())


def test_giving_up_on_compiling_is_said(monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model, **options: compile(model, backend="eager", dynamic=False))
    monkeypatch.setattr(compiled, "RECOMPILATIONS", 1)
    torch.compiler.reset()
    adapter, plain = (create("tent", compile=on) for on in (True, False))
    first, second = batches(2)
    torch.testing.assert_close(adapter(first), plain(first))
    with pytest.warns(AdaptersWarning, match="uncompiled from there on"):
        logits = adapter.predict(second)  # a pass without gradients is compiled anew
    torch.testing.assert_close([logits, adapter(second)], [plain.predict(second), plain(second)])
