"""A model's outputs meet the right classes, or the run says that they do not."""

import json
from argparse import Namespace

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import adapters
import streams
from adapters import AdaptersError, AdaptersWarning
from adapters.guard.chance import permutation
from adapters.models.order.heads import reorder
from adapters.models.order.names import imagenet, naturally, outputs_by_name, outputs_if_sorted
from tests.adapters import colours
from tests.adapters.tiny import same_state
from tests.samples import picture, save

NAMES = ["barn_owl", "robin", "swift", "wren"]
LEARNT = [2, 0, 3, 1]  # a cycle, so that an order and its inverse differ
OWN = [NAMES[label] for label in LEARNT]
IMAGES = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))

pytestmark = pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")


def of_folders(folder, names, each=24):
    """Folder i holds the images of colour i."""
    for colour, name in enumerate(names):
        for number in range(each):
            save(folder / "images" / name / f"{number}.png", picture(colour, number))
    settings = {"cir": 1, "domains": ["clean"], "length": 32, "holdout": 0.5, "workers": 1}
    return streams.build("folder", folder / "benchmark", source=folder / "images", **settings)


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    return of_folders(tmp_path_factory.mktemp("birds"), NAMES)


@pytest.fixture
def weights(tmp_path):
    def weights(labels=LEARNT, **entries):
        (tmp_path / "model").mkdir(exist_ok=True)
        torch.save({"state_dict": colours.nearest_colour(labels).state_dict(), **entries}, tmp_path / "model" / "w.pt")
        return tmp_path / "model" / "w.pt"

    return weights


@pytest.fixture
def score(run, birds):
    return lambda on=birds, **given: run(on, **{"model": colours.MODEL, "method": "source", "eval_points": 1} | given)


def assert_in_order(file):
    assert_close(adapters.load_model(colours.MODEL, file, NAMES)(IMAGES), colours.nearest_colour().eval()(IMAGES))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\n".join(OWN)),
        ("labels.txt", "\ufeffSwift\r\nBarn Owl\r\nWren \r\nRobin\r\n\r\n"),
        ("w.labels.txt", "0 swift\n1 barn owl\n2 wren\n3 robin\n"),
        ("class_names.txt", str(OWN)),
        ("class_names.txt", ", ".join(OWN)),
        ("classes.csv", 'id,name\n2,barn_owl\n4,robin\n1,"swift, Apus apus"\n3,wren\n'),
        ("label_map.csv", "class;index\nbarn_owl;1\nrobin;3\nswift;0\nwren;2\n;\n"),
        ("class_to_idx.json", json.dumps({name: OWN.index(name) for name in NAMES})),
        ("idx_to_class.json", json.dumps(dict(enumerate(OWN)))),
        ("config.json", json.dumps({"id2label": dict(enumerate(OWN))})),
        ("classes.yaml", f"names: {OWN}"),
    ],
)
def test_a_list_beside_the_checkpoint(name, text, weights):
    (file := weights()).with_name(name).write_bytes(text.encode())
    assert_in_order(file)


@pytest.mark.parametrize(
    "entries",
    [
        {"classes": OWN},
        {"class_to_idx": {name: OWN.index(name) for name in NAMES}},
        {"meta": {"CLASSES": tuple(OWN)}},
        {"args": Namespace(class_names=OWN)},
        {"classes": np.array(OWN)},
        {"classes": np.array(OWN, object)},
        {"meta": {"dataset_meta": {"classes": OWN}}},
    ],
)
def test_a_list_inside_the_checkpoint_comes_first(entries, weights):
    (file := weights(**entries)).with_name("classes.txt").write_text("\n".join(NAMES))
    assert_in_order(file)


def test_timms_class_map_and_names_with_numbers_in_them(weights):
    names = ["1 owl", "2 robin", "3 swift", "4 wren"]
    file = weights(args=Namespace(class_map="/elsewhere/birds.txt"))
    file.with_name("birds.txt").write_text("\n".join(names[label] for label in LEARNT))
    assert_close(adapters.load_model(colours.MODEL, file, names)(IMAGES), colours.nearest_colour().eval()(IMAGES))


def test_lists_that_disagree_or_do_not_fit(weights):
    (file := weights()).with_name("classes.txt").write_text("\n".join([*OWN, "jay"]))
    with pytest.warns(AdaptersWarning, match="5 names for 4 outputs"):
        adapters.load_model(colours.MODEL, file, NAMES)
    file.with_name("classes.txt").write_text("\n".join(OWN))
    file.with_name("labels.txt").write_text("\n".join(NAMES))
    with pytest.raises(AdaptersError, match=r"classes\.txt and labels\.txt"):
        adapters.load_model(colours.MODEL, file, NAMES)


def test_the_names_of_transformers_and_timm(tmp_path):
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.DeiTConfig(image_size=32, id2label=dict(enumerate(OWN)), **shape)
    transformers.DeiTForImageClassification(config).save_pretrained(tmp_path / "first")
    transformers.ViTImageProcessor(size=32).save_pretrained(tmp_path / "first")
    timm.models._hub.save_for_hf(
        timm.create_model("test_vit", num_classes=4), tmp_path / "second", {"label_names": OWN}
    )
    for folder in (str(tmp_path / "first"), str(tmp_path / "second")):
        assert_close(
            adapters.load_model(folder, class_names=NAMES)(IMAGES)[:, LEARNT], adapters.load_model(folder)(IMAGES)
        )


@pytest.mark.parametrize(
    ("names", "classes", "outputs"),
    [
        (["apple", "Apple"], ["Apple", "apple"], [1, 0]),
        (["0", "1", "10", "2"], ["0", "1", "2", "10"], [0, 1, 3, 2]),
        (["1", "2", "3"], ["0", "1", "2"], None),
        (["Black footed Albatross", "Sooty"], ["002.Sooty", "001.Black_footed_Albatross"], [1, 0]),
        (["ship", "plane", "deer"], ["airplane", "deer", "ship"], [1, 2, 0]),
        (["hen", "tench, Tinca tinca"], ["n01440764", "hen"], [1, 0]),
        (["crane", "hen", "crane"], ["crane", "hen"], None),
        (["Hund", "Katze"], ["cat", "dog"], None),
    ],
)
def test_spellings(names, classes, outputs):
    assert outputs_by_name(names, "the list", classes, classes) == outputs


def test_names_that_move_and_partly_differ_are_refused():
    classes = ["airplane", "automobile", "deer", "ship"]
    with pytest.raises(AdaptersError, match="has no 'airplane'"):
        outputs_by_name(["car", "deer", "plane", "ship"], "the list", classes, classes)


def test_imagenets_classes_in_other_words():
    wnids, same = imagenet().classes, list(range(1000))
    words = [imagenet().readable[wnid] for wnid in wnids]
    lemmas = timm.data.ImageNetInfo().label_descriptions()
    for names in (lemmas, open_clip.IMAGENET_CLASSNAMES):
        assert outputs_by_name(names, "the list", wnids, words) == same
    assert outputs_by_name(["background", *lemmas], "the list", wnids, words) == [label + 1 for label in same]


class TwoHeads(nn.Module):
    """Its first layer has as many rows as the heads, and is defined last."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        self.stem = nn.Linear(3, 4)

    def forward(self, pixels):
        features = self.stem(pixels).relu()
        return self.first(features) + self.second(features)


def test_only_the_heads_rows_move():
    torch.manual_seed(0)
    model, pixels = TwoHeads(), torch.randn(8, 3)
    before, state = model(pixels), {name: tensor.clone() for name, tensor in model.state_dict().items()}
    reordered = reorder(model, [3, 0, 2], lambda: model(pixels))
    assert_close(model(pixels), before[:, [3, 0, 2]])
    assert same_state(reordered.undone(model.state_dict()), state)
    with pytest.raises(AdaptersError, match="no head whose rows"):
        reorder(nn.Identity(), [1, 0, 2], lambda: pixels)


def test_methods_meet_an_ordinary_model_and_the_saved_one_keeps_its_order(score, weights, tmp_path):
    for method in ("tent", "t3a"):
        plain = score(method=method, out=tmp_path / f"plain-{method}")
        named = score(method=method, weights=weights(classes=OWN), save_model=True, out=tmp_path / method)
        assert named.domains == plain.domains
    saved = tmp_path / "tent" / "model-clean.safetensors"
    assert torch.equal(load_file(saved)["3.weight"], colours.nearest_colour(LEARNT)[3].weight)
    assert score(weights=saved).all_acc == 100


def test_spare_outputs_are_dropped(score):
    result = score(model=f"{colours.__file__}:with_a_background")
    assert result.all_acc == 100
    assert any("The other 1 of its 5" in note for note in result.notes)


def test_an_edited_list_outdates_the_result(score, weights, tmp_path):
    (file := weights()).with_name("classes.txt").write_text("\n".join(OWN))
    assert score(weights=file, out=tmp_path / "r").all_acc == 100
    file.with_name("classes.txt").write_text("\n".join(NAMES))
    with pytest.raises(AdaptersError, match="different run"):
        score(weights=file, out=tmp_path / "r")


def test_the_two_orders_are_the_libraries():
    names = ["b10", "B9", "a", "_c", "b9x", "10", "9"]
    orders = outputs_if_sorted(names, str), outputs_if_sorted(names, naturally)
    as_text, natural = ([names[rows.index(at)] for at in range(7)] for rows in orders)
    assert (as_text, natural) == (sorted(names), sorted(names, key=timm.utils.natural_key))


@pytest.mark.parametrize(
    "folders", [["c1", "c2", "c3", "c10"], ["c1", "c10", "c2", "c3"], ["apple", "Banana", "cherry", "Date"]]
)
def test_the_answers_settle_how_folders_were_sorted(folders, score, tmp_path):
    result = score(of_folders(tmp_path, folders))
    assert result.all_acc == 100
    assert any("natural order" in note for note in result.notes) == (folders != sorted(folders))


def test_too_few_images_to_settle_it_are_a_question(score, weights, tmp_path):
    benchmark = of_folders(tmp_path, folders := ["c1", "c2", "c3", "c10"], each=4)
    with pytest.raises(AdaptersError, match=r"Output 1 is c10 if torchvision.*c2 in timm's natural order"):
        score(benchmark)
    assert score(benchmark, weights=weights(range(4), classes=folders)).all_acc == 100


@pytest.mark.parametrize(
    ("labels", "answers"),
    [([0, 1, 3, 2], "swift as output 3, not 2; wren as output 2, not 3"), (LEARNT, "barn owl as output 1, not 0")],
)
def test_permuted_answers_are_an_error(labels, answers, score, weights, tmp_path):
    with pytest.raises(AdaptersError, match=f"another order.*{answers}"):
        score(weights=weights(labels), out=tmp_path / "r")
    assert not (tmp_path / "r" / "result.json").exists()


def answers_of(generator, classes, each, accuracy):
    """Mistakes fall mostly on a few outputs, as under a strong shift."""
    labels = np.repeat(np.arange(classes), each)
    wrong = generator.choice(classes, len(labels), p=generator.dirichlet(np.full(classes, 0.3)))
    return torch.tensor(np.where(generator.random(len(labels)) < accuracy, labels, wrong)), torch.tensor(labels)


@pytest.mark.parametrize(("classes", "each"), [(2, 100), (4, 50), (10, 100), (100, 20), (1000, 10)])
def test_a_permutation_is_told_from_a_weak_model(classes, each):
    generator = np.random.default_rng(classes)
    for accuracy in (0, 0.05, 0.3, 0.9):
        assert not permutation(*answers_of(generator, classes, each, accuracy))
    predictions, labels = answers_of(generator, classes, each, 0.75)
    order = torch.tensor(generator.permutation(classes))
    order = order.roll(1)[order.argsort()]  # one cycle through all the classes
    moves = permutation(order[predictions], labels)
    assert len(moves) > 0.8 * classes
    assert all(order[label] == output for label, output in moves.items())


def test_labels_that_count_from_one_show_with_an_image_a_class():
    assert set(permutation(torch.arange(100), torch.arange(100) + 1).items()) == {(n + 1, n) for n in range(100)}
