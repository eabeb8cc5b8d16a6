"""A model gets the input that its own library would give it."""

import json
from argparse import Namespace

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from timm.models._hub import save_for_hf
from torch import nn
from torch.testing import assert_close
from torchvision.transforms.functional import to_tensor

import adapters
from adapters import AdaptersError
from adapters.models import Target, load_fitted
from adapters.models.evidence import Trial
from adapters.models.loading.opened import Opened
from adapters.models.preprocessing import measuring
from adapters.models.preprocessing.normalized import Frame, Normalized
from adapters.models.preprocessing.sizing import settle_size
from tests.adapters.colours import nearest_colour
from tests.samples import small_benchmark, write_npz

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
TIMM_FLAGS = {"model": "test_resnet", "class_map": "", "crop_pct": None, "img_size": None, "mean": None, "std": None}


def pictures(height, width):
    """Smooth, as libraries round to 8 bits between the two axes of a resize."""
    coarse = np.random.default_rng(0).integers(40, 216, (2, 6, 6, 3), dtype=np.uint8)
    return [Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR) for pixels in coarse]


def batch(pipeline, images):
    return torch.stack(list(map(pipeline, images)))


def processed(processor):
    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0]


def assert_same_input(model, pipeline, shape):
    images = pictures(*shape)
    difference = model.prepared(batch(to_tensor, images)) - batch(pipeline, images)
    assert (difference * model.std).abs().max() <= 1.5 / 255


def square(side):
    return {"height": side, "width": side}


def processor(kind, **settings):
    return lambda: processed(getattr(transformers, f"{kind}ImageProcessor")(**settings))


def timms(size=(3, 32, 32), **settings):
    return lambda: timm.data.create_transform(size, **settings)


PIPELINES = {
    "squashed": processor("ViT", size=square(32)),
    "unscaled": processor("ViT", size=square(32), do_rescale=False, do_normalize=False),
    "nearest": processor("ViT", size=square(32), resample=0),
    "not resized": processor("ViT", do_resize=False),
    "bgr": processor("MobileViT", size={"shortest_edge": 39}, crop_size=square(32)),
    "normalised twice": processor("EfficientNet", size=square(32), rescale_factor=1 / 127.5, rescale_offset=True),
    "a share": processor("ConvNext", size={"shortest_edge": 32}, crop_pct=0.875),
    "squashed and cropped": processor("DeiT", size=square(35), crop_size=square(32)),
    "an unstated share": processor("Levit", size={"shortest_edge": 32}, crop_size=square(32)),
    "timm": timms(crop_pct=0.9, interpolation="bicubic", mean=MEAN, std=STD),
    "timm's squash": timms(crop_pct=0.95, crop_mode="squash"),
    "oblong": timms((3, 32, 48), crop_pct=1.0, crop_mode="squash"),
    "open_clip": lambda: open_clip.image_transform(32, is_train=False),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_is_reproduced(name):
    pipeline = PIPELINES[name]()
    model = measuring.behind(pipeline, nn.Flatten(), name, None, None)
    for shape in [(20, 20), (64, 64), (40, 56), (61, 45)]:
        assert_same_input(model, pipeline, shape)
        measuring.check(model, pipeline, shape)


@pytest.mark.parametrize(
    ("step", "own", "where"),
    [
        (lambda pixels: pixels**2, None, "scaling of colours"),
        (lambda pixels: pixels[[1, 0, 2]], None, "scaling of colours"),
        (lambda pixels: pixels.flip(2), None, "resizing or cropping"),
        (lambda pixels: pixels[:, 2:], None, "in size.*3×22×24.*3×24×24"),
        (lambda pixels: pixels, lambda inputs: inputs.flatten(1).sigmoid(), "the network"),
    ],
)
def test_a_step_that_we_would_miss_is_refused_and_named(step, own, where):
    def pipeline(image):
        return step(to_tensor(image))

    with pytest.raises(AdaptersError, match=where):
        measuring.check(measuring.behind(pipeline, nn.Flatten(), "it", None, None), pipeline, (24, 24), own)


def tuned(architecture="test_resnet", **kwargs):
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=10, **kwargs).eval()
    network.pretrained_cfg = {key: value for key, value in network.pretrained_cfg.items() if "test_" not in key}
    return network


def hub_folder(folder, network, side=16, crop_pct=1.0, **saving):
    network.pretrained_cfg |= {"mean": MEAN, "std": STD, "input_size": (3, side, side), "crop_pct": crop_pct}
    save_for_hf(network, folder, **{"safe_serialization": True} | saving)
    return timm.data.create_transform(**timm.data.resolve_model_data_config(network))


@pytest.mark.parametrize(("prefix", "safe"), [("", True), ("local-dir:", True), ("", False)])
def test_a_folder_straight_from_timm(prefix, safe, tmp_path):
    network, images = tuned(), pictures(16, 16)
    pipeline = hub_folder(tmp_path, network, safe_serialization=safe)
    model = adapters.load_model(f"{prefix}{tmp_path}")
    assert_close(model(batch(to_tensor, images)), network(batch(pipeline, images)))
    by_name = adapters.load_model("test_resnet", next(tmp_path.glob("*model.*")))
    assert_close(by_name(batch(to_tensor, images)), network(batch(pipeline, images)))


def test_a_timm_model_that_transformers_saved(tmp_path):
    pipeline = hub_folder(tmp_path / "timm", tuned())
    config = transformers.TimmWrapperConfig(architecture="test_resnet", num_labels=10)
    config.pretrained_cfg = json.loads((tmp_path / "timm" / "config.json").read_text())["pretrained_cfg"]
    transformers.TimmWrapperForImageClassification(config).save_pretrained(tmp_path / "wrapped")
    for weights in (None, tmp_path / "timm" / "model.safetensors"):
        model = adapters.load_model(str(tmp_path / "wrapped"), weights)
        assert_same_input(model, pipeline, (20, 20))


def test_a_missing_folder_is_not_sought_on_the_hub():
    with pytest.raises(AdaptersError, match="not a folder"):
        adapters.load_model("local-dir:absent/folder")


@pytest.mark.parametrize("place", ["inside", "args.yaml"])
def test_a_timm_checkpoint_is_built_and_fed_as_it_was_trained(place, tmp_path):
    network = tuned(act_layer="silu", global_pool="max")
    flags = TIMM_FLAGS | {"mean": list(MEAN), "std": [0.25], "img_size": 24, "crop_pct": 0.8, "gp": "max"}
    flags |= {"interpolation": "bilinear", "model_kwargs": {"act_layer": "silu", "checkpoint_path": "absent"}}
    inside = {"args": Namespace(**flags)} if place == "inside" else {}
    torch.save({"state_dict": network.state_dict(), **inside}, tmp_path / "best.pth.tar")
    if not inside:
        (tmp_path / "args.yaml").write_text("".join(f"{name}: {json.dumps(value)}\n" for name, value in flags.items()))
    model = adapters.load_model("test_resnet", tmp_path / "best.pth.tar")
    assert_same_input(model, timms((3, 24, 24), mean=MEAN, std=[0.25] * 3, crop_pct=0.8)(), (40, 40))
    inputs = torch.rand(2, 3, 24, 24)
    assert_close(model.network(inputs), network(inputs))


def test_a_grey_transformer_of_another_size(tmp_path):
    network = tuned("test_vit", in_chans=1, img_size=32)
    flags = TIMM_FLAGS | {"model": "test_vit", "input_size": [1, 32, 32], "mean": [0.1], "std": [0.3], "crop_pct": 1}
    torch.save({"state_dict": network.state_dict(), "args": Namespace(**flags)}, tmp_path / "w.pt")
    model = adapters.load_model("test_vit", tmp_path / "w.pt")
    assert_same_input(model, lambda image: (to_tensor(image.convert("L")) - 0.1) / 0.3, (32, 32))


@pytest.mark.parametrize(
    "entries",
    [
        {"hyper_parameters": {"mean": torch.tensor(MEAN), "std": torch.tensor(STD)}},
        {"config": {"img_mean": [255 * value for value in MEAN], "img_std": [255 * value for value in STD]}},
        {"mean": MEAN, "std": STD},
        {"args": Namespace(mean=MEAN), "pretrained_cfg": {"mean": [0.5] * 3, "std": STD}},
        {"mean": MEAN, "std": STD, "args": Namespace(mean=None, std=None)},
        {"args": Namespace(mean=np.array(MEAN), std=np.array(STD, np.float32))},
        {"hyper_parameters": {"normalize_mean": MEAN, "normalize_std": STD, "noise": {"mean": 0, "std": 2}}},
        {"cfg": Namespace(INPUT=Namespace(PIXEL_MEAN=MEAN, PIXEL_STD=STD))},
        {"config": {"data": {"transforms": [{"type": "Resize"}, {"mean": MEAN, "std": STD}]}}},
    ],
)
def test_other_scripts_arguments(entries, tmp_path):
    torch.save({"model": tuned().state_dict(), **entries}, tmp_path / "w.pt")
    said = adapters.load_model("test_resnet", tmp_path / "w.pt").description
    assert (said["mean"], said["std"]) == (pytest.approx(MEAN), pytest.approx(STD))


@pytest.mark.parametrize(
    "name", ["checkpoints/config.yaml", "checkpoints/args.json", "hparams.yaml", ".hydra/config.yaml"]
)
def test_statistics_in_any_scripts_file_near_the_weights(name, tmp_path):
    for folder in ("checkpoints", ".hydra"):
        (tmp_path / folder).mkdir()
    torch.save(tuned().state_dict(), weights := tmp_path / "checkpoints" / "w.pt")
    (tmp_path / name).write_text(json.dumps({"data": {"mean": MEAN, "std": STD}}))
    (tmp_path / "broken_config.yaml").write_text("[")
    with pytest.warns(adapters.AdaptersWarning, match="are taken from"):
        said = adapters.load_model("test_resnet", weights).description
    assert (said["mean"], said["std"]) == (pytest.approx(MEAN), pytest.approx(STD))
    (tmp_path / "other_config.json").write_text(json.dumps({"mean": STD, "std": STD}))
    with pytest.raises(AdaptersError, match="several means"):
        adapters.load_model("test_resnet", weights)


def test_a_deviation_of_255_with_a_mean_of_0_is_for_pixels_up_to_255(tmp_path):
    torch.save({"model": tuned().state_dict(), "mean": [0] * 3, "std": [255] * 3}, tmp_path / "w.pt")
    images = torch.rand(2, 3, 16, 16)
    assert_close(adapters.load_model("test_resnet", tmp_path / "w.pt").prepared(images), images)


def test_a_checkpoints_own_arguments_come_before_a_config_in_other_words(tmp_path):
    hub_folder(tmp_path, network := tuned(), side=16)
    torch.save({"model": network.state_dict(), "args": Namespace(img_size=24, img_mean=[0.1] * 3)}, tmp_path / "w.pt")
    model = adapters.load_model("test_resnet", tmp_path / "w.pt")
    assert (model.frame.size, model.description["mean"]) == ((24, 24), [0.1] * 3)
    assert model.description["std"] == list(STD)


def test_arguments_that_make_no_sense_are_refused(tmp_path):
    torch.save({"model": tuned().state_dict(), "args": Namespace(mean="imagenet")}, tmp_path / "w.pt")
    with pytest.raises(AdaptersError, match=r"w\.pt: mean = imagenet"):
        adapters.load_model("test_resnet", tmp_path / "w.pt")


def fitted(name, benchmark, weights=None):
    return load_fitted(str(name), weights, benchmark.class_names, Target(benchmark, benchmark.domains[0]))


@pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")
def test_a_crop_is_left_out_only_where_the_build_has_made_one(benchmark, tmp_path):
    pipeline = hub_folder(tmp_path / "model", tuned(), crop_pct=0.8)
    assert_same_input(fitted(tmp_path / "model", benchmark).module, pipeline, (16, 16))
    loaded = fitted(tmp_path / "model", small_benchmark(tmp_path, size=16, domains=["clean"]))
    assert_same_input(loaded.module, timms((3, 16, 16), mean=MEAN, std=STD, crop_pct=1.0)(), (16, 16))
    assert "frame" not in loaded.description


def test_a_run_resizes_and_its_saved_model_loads_as_it_ran(run, tmp_path):
    hub_folder(tmp_path / "model", tuned(), side=24)
    settings = {"method": "source", "eval_points": 1, "domains": ["contrast"]}
    result = run(model=str(tmp_path / "model"), save_model=True, out=tmp_path / "first", **settings)
    assert any("24×24" in note and "16×16" in note for note in result.notes)
    saved = tmp_path / "first" / "model-contrast.safetensors"
    run(model=str(tmp_path / "model"), weights=saved, out=tmp_path / "second", **settings)
    first, second = (adapters.read_scores(tmp_path / name, "nll").value.item() for name in ("first", "second"))
    assert first == second


def test_weights_without_a_size_are_not_resized_on_a_guess(benchmark, tmp_path):
    save_file(tuned().state_dict(), tmp_path / "w.safetensors")
    with pytest.warns(adapters.AdaptersWarning, match="16×16 images are not resized to 160×160"):
        assert fitted("test_resnet", benchmark, tmp_path / "w.safetensors").module.frame is None
    assert adapters.load_model("test_resnet", tmp_path / "w.safetensors").frame is None


@pytest.mark.parametrize(("learnt_at", "note"), [(160, "are resized to 160×160"), (16, "are not resized")])
def test_the_answers_settle_a_size_that_the_weights_do_not_state(learnt_at, note, tmp_path):
    class RightAtOneSize(nn.Sequential):
        def forward(self, images):
            return super().forward(images * (images.shape[2] == learnt_at))

    write_npz(tmp_path / "source.npz", classes=4, per_class=20)
    benchmark, frame = small_benchmark(tmp_path, cir=1, domains=["clean"], holdout=0.5), Frame((160, 160), (160, 160))
    model = Normalized(RightAtOneSize(nearest_colour()), [0], [1], "it", frame).eval()
    with pytest.warns(adapters.AdaptersWarning, match=note):
        settle_size(Opened(model, size_is="assumed"), frame, Trial(model, (16, 16), Target(benchmark, "clean")))
    assert (model.frame is frame) == (learnt_at == 160)


@pytest.fixture
def transformers_folder(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=10)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "model")
    transformers.MobileViTImageProcessor(size=24, crop_size=24).save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")
@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"hidden_act": "gelu"}),
        ("preprocessor_config.json", {"do_flip_channel_order": False}),
        ("preprocessor_config.json", {"resample": 0}),
        ("preprocessor_config.json", {"rescale_factor": 0.5}),
    ],
)
def test_editing_a_folders_settings_makes_another_model(file, change, transformers_folder, benchmark):
    before, path = fitted(transformers_folder, benchmark).description["digest"], transformers_folder / file
    assert fitted(transformers_folder, benchmark).description["digest"] == before
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert fitted(transformers_folder, benchmark).description["digest"] != before


def test_a_processor_beside_the_weights_comes_first(transformers_folder, tmp_path):
    (own := transformers.ViTImageProcessor(size=square(20), image_mean=MEAN)).save_pretrained(tmp_path / "tuned")
    weights = tmp_path / "tuned" / "w.safetensors"
    weights.write_bytes((transformers_folder / "model.safetensors").read_bytes())
    assert_same_input(adapters.load_model(str(transformers_folder), weights), processed(own), (32, 32))


@pytest.mark.filterwarnings("ignore:.*(TorchScript|jit)")
def test_the_wrapper_can_be_scripted(tmp_path):
    hub_folder(tmp_path, tuned(), crop_pct=0.9)
    model, images = adapters.load_model(str(tmp_path)), torch.rand(2, 3, 20, 30)
    model.network = nn.Flatten()
    assert_close(torch.jit.script(model)(images), model(images))
