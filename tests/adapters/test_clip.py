"""Zero-shot CLIP, on tiny random models, against each library's own logits."""

import json
import string

import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

import adapters
from adapters import AdaptersError
from adapters.models.loading import clip
from tests.adapters.tiny import batches, tiny_model

NAMES = ["barn_owl", "wren", "robin"]
PROMPTS = ["a photo of a barn owl.", "a photo of a wren.", "a photo of a robin."]
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
(IMAGES,) = batches(1, size=8)
NORMALISED = (IMAGES - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
OPEN_CLIP = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 16, "patch_size": 8, "layers": 2, "width": 16, "head_width": 8},
    "text_cfg": {"context_length": 12, "vocab_size": 49408, "layers": 1, "width": 8, "heads": 2},
}


def saved_by_open_clip(folder):
    open_clip = pytest.importorskip("open_clip")
    model = open_clip.CLIP(**OPEN_CLIP).eval()
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    settings = {"model_cfg": OPEN_CLIP, "preprocess_cfg": {"mean": MEAN, "std": STD}}
    (folder / "open_clip_config.json").write_text(json.dumps(settings))
    return f"open_clip:local-dir:{folder}", model.get_logits(NORMALISED, open_clip.tokenize(PROMPTS, 12))[0]


def saved_by_transformers(folder):
    transformers = pytest.importorskip("transformers")
    letters = [letter + end for letter in string.ascii_lowercase + "." for end in ("", "</w>")]
    vocabulary = {token: at for at, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[])
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.CLIPConfig(
        text_config=tower | ends | {"vocab_size": len(vocabulary)},
        vision_config=tower | {"image_size": 16, "patch_size": 8},
        projection_dim=8,
    )
    model = transformers.CLIPModel(config).eval()
    model.save_pretrained(folder)
    images = transformers.CLIPImageProcessor(size=16, crop_size=16, image_mean=MEAN, image_std=STD)
    transformers.CLIPProcessor(images, tokenizer).save_pretrained(folder)
    tokens = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    return str(folder), model(**tokens, pixel_values=NORMALISED).logits_per_image


@pytest.fixture(scope="module", params=[saved_by_open_clip, saved_by_transformers])
def saved(request, tmp_path_factory):
    """The name to load it by, and the logits that its library gives."""
    torch.manual_seed(0)
    with torch.no_grad():
        return request.param(tmp_path_factory.mktemp("clip"))


def test_its_logits_are_the_librarys(saved, monkeypatch):
    name, logits = saved
    monkeypatch.setattr(clip, "PROMPTS_AT_ONCE", 2)
    assert logits.std(1).min() > 0.01
    assert_close(adapters.load_model(name, class_names=NAMES)(IMAGES), logits, atol=1e-4, rtol=0)


def test_tent_trains_the_image_towers_norms_alone(saved):
    name, logits = saved
    model = adapters.load_model(name, class_names=NAMES)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    adapter = adapters.create("tent", model, lr=0.1)
    assert_close(adapter(IMAGES), logits, atol=1e-4, rtol=0)
    changed = [key for key, value in model.state_dict().items() if not torch.equal(value, before[key])]
    assert len(changed) == 2 * 6  # two in each block, one before them and one after
    assert all("tower" in key and ("ln_" in key or "norm" in key) for key in changed)


def test_it_has_features_and_takes_any_size(saved):
    adapter = adapters.create("t3a", adapters.load_model(saved[0], class_names=NAMES))
    assert adapter(IMAGES[:, :, :12, :10]).shape == (8, 3)


@pytest.mark.parametrize(("names", "message"), [(None, "class_names"), (list(map(str, range(11))), "only numbers")])
def test_it_needs_names(saved, names, message):
    with pytest.raises(AdaptersError, match=message):
        adapters.load_model(saved[0], class_names=names)


def test_a_run_prompts_with_the_benchmarks_names(saved, run, benchmark):
    model = adapters.load_model(saved[0], class_names=benchmark.class_names)
    holdout = benchmark.holdout("contrast")
    pixels = torch.from_numpy(holdout.decode(holdout.order)).permute(0, 3, 1, 2) / 255
    correct = model(pixels).argmax(1).numpy() == holdout.labels
    result = run(model=saved[0], method="source", eval_points=1)
    assert result.domains["contrast"].curve.all[0] == pytest.approx(100 * correct.mean())


@pytest.mark.parametrize("told_by", ["its tag", "its training script", "a script for pixels up to 255"])
def test_open_clips_weights_get_the_activation_that_they_were_trained_with(told_by, tmp_path, monkeypatch):
    open_clip = pytest.importorskip("open_clip")
    torch.manual_seed(0)
    model = open_clip.CLIP(**OPEN_CLIP, quick_gelu=True).eval().requires_grad_(False)
    (tmp_path / "checkpoints").mkdir()
    torch.save({"state_dict": model.state_dict()}, weights := tmp_path / "checkpoints" / "epoch_1.pt")
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-32", OPEN_CLIP)
    if told_by == "its tag":
        monkeypatch.setattr(open_clip.factory, "download_pretrained", lambda *_, **__: str(weights))
        loaded = adapters.load_model("open_clip:ViT-B-32/openai", class_names=NAMES)
    else:
        mean = MEAN if told_by == "its training script" else [255 * value for value in MEAN]
        (tmp_path / "params.txt").write_text(f"force_quick_gelu: True\nimage_mean: {mean}\nimage_std: None\n")
        loaded = adapters.load_model("open_clip:ViT-B-32", weights, NAMES)
        assert loaded.description["mean"] == pytest.approx(MEAN)
    logits = model.get_logits(loaded.prepared(IMAGES), open_clip.tokenize(PROMPTS, 12))[0]
    assert_close(loaded(IMAGES), logits, atol=1e-4, rtol=0)


def named_model(class_names):
    if class_names != list("0123456789"):
        raise ValueError(f"given {class_names}")
    return tiny_model()


def test_a_factory_may_ask_for_the_names(run):
    factory = f"{__file__}:named_model"
    assert run(model=factory, eval_points=1).all_acc == run(eval_points=1).all_acc
    with pytest.raises(AdaptersError, match=r"given \['barn_owl', 'wren', 'robin'\]"):
        adapters.load_model(factory, class_names=NAMES)
