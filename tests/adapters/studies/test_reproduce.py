import csv
import re
from pathlib import Path

import numpy as np
import pytest
from torch import nn
from typer.testing import CliRunner

import adapters
import adapters.cli
import streams
from adapters.errors import AdaptersError
from adapters.report.estimates import Estimate
from adapters.report.reproduced import verdict
from adapters.results.result import Result
from adapters.studies.jobs import Maker, Overrides
from adapters.studies.recipe import Recipe
from adapters.studies.reproduction import Reproduction, Request
from adapters.studies.setting import Figure, built_in
from tests.adapters.colours import MODEL
from tests.adapters.tiny import tiny_model
from tests.samples import write_npz
from tests.shared import ROOT, SHARED, needs_shared

SETTING = f"""
title = "Mine"
seeds = [1, 2]
departures = ["Its shuffle is lost."]

[run]
model = '{MODEL}'
batch_size = 20

[[benchmarks]]
dataset = "folder"
protocol = "online"
scenario = "recurring"
order = "m_shuffled"
severity = 5
domains = ["contrast", "clean", "gaussian_noise"]

[[methods]]
method = ["source", "norm", "rmt"]

[[methods]]
method = "tent"
lr = 0.05

[[published]]
model = '{MODEL}'
metric = "online_error"
source = "A & B"
mean = {{ source = 12.5, rmt = 3.0, dda = 4.0 }}
domains = ["contrast", "gaussian_noise"]
by_domain.tent = [20.0, 31.0]
"""
OWN = """
import adapters

class Tent(adapters.METHODS["tent"]):
    pass
"""


@pytest.fixture
def reproduce(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    write_npz(tmp_path / "a=b.npz", classes=4, per_class=15)
    Path("settings").mkdir()
    Path("own.py").write_text(OWN)

    def run(*words, setting=SETTING):
        Path("settings/mine.toml").write_text(setting, encoding="utf-8")
        words = ["reproduce", "settings/mine.toml", "--source", "a=b.npz", "--workers", "1", *words]
        return CliRunner().invoke(adapters.cli.app, words, catch_exceptions=False).stdout

    return run


def rows_of(caption):
    """The cells of one of the Markdown file's tables, by row."""
    text = Path("mine/tables/report.md").read_text(encoding="utf-8").replace("**", "").replace("−", "-")
    (table,) = [part for part in text.split("### ") if caption in part.partition("\n")[0]]
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line.startswith("|")]
    return {line[0]: line[1:] for line in lines[2:]}


def results(row):
    return [Result.read(path) for path in sorted(Path("mine/runs").glob(f"*/{row}-*/result.json"))]


def plan(name, **request):
    return Reproduction(built_in()[name], Maker(ROOT, ROOT / "unbuilt", Overrides()), Request(**request))


def test_ours_stand_beside_the_published_figures(reproduce):
    printed = reproduce()
    by_domain = [
        [100 - run.online_by_domain[name] for name in ("contrast", "gaussian_noise")] for run in results("tent")
    ]
    errors = np.mean(by_domain, 1)  # the figures leave out the clean domain, so ours do
    rows = rows_of("beside the published")
    assert rows["TENT"][:4] == [
        f"{errors.mean():.1f} ± {errors.std(ddof=1):.2f}",
        "2",
        "25.5",
        f"{errors.mean() - 25.5:+.2f}",
    ]
    assert rows["RMT"] == ["–", "–", "3.0", "–", "–"]
    assert list(rows) == ["source", "RMT", "TENT", "dda"]
    assert rows_of("The published")["TENT"][1] == f"31.0 ({np.mean(by_domain, 0)[1] - 31:+.2f})"
    for note in (
        "Its shuffle is lost.",
        "RMT. Not run: it needs --clean-images.",
        "dda. Not run",
        "drawn by tta-streams",
    ):
        assert note in printed
    assert r"A \& B" in Path("mine/tables/report.tex").read_text(encoding="utf-8")


def test_a_users_method_joins_with_one_flag_and_borrows_no_published_figure(reproduce):
    reproduce(
        "--seed", "1", "--only", "tent", "--method", "own.py:Tent", "--method", "tent+em", "--set", "momentum=0.5"
    )
    rows = rows_of("beside the published")
    assert rows["tent (added)"][1:] == ["1", "–", "–", "–"]
    assert rows["source"][:3] == ["–", "–", "12.5"]
    options = {bool(run.method_digest): (run.options["lr"], run.options["momentum"]) for run in results("tent")}
    assert options == {False: (0.05, 0.9), True: (1e-3, 0.5)}
    assert (results("tent+em")[0].options["lr"], rows["TENT + EM (added)"][1]) == (0.05, "1")


def test_clean_images_add_their_rows_and_leave_the_others_finished(reproduce):
    reproduce("--seed", "1", "--only", "source")
    np.savez(
        "clean.npz", images=np.random.default_rng(0).integers(0, 256, (20, 16, 16, 3), "u1"), labels=np.arange(20) % 4
    )
    setting = SETTING.replace('"norm", "rmt"]', '"norm"]\n[[methods]]\nmethod = "rmt"\nwarmup_images = 20')
    words = [
        "--seed",
        "1",
        "--only",
        "source",
        "--only",
        "rmt",
        "--clean-images",
        "clean.npz",
        "--set",
        "batch_size=20",
        "--set",
        "device=cpu",
    ]
    printed = reproduce(*words, setting=setting)
    assert "1 done, 1 skipped" in printed
    assert "Every run was given batch_size=20." in printed


def test_another_model_gets_the_table_without_the_published_figures(reproduce):
    Path("net.py").write_text("from tests.adapters.colours import nearest_colour as other")
    printed = reproduce("--model", "net.py:other", "--seed", "1", "--only", "source")
    assert "No figures were published" in printed
    assert "12.5" not in printed


def test_a_row_with_a_failed_run_shows_no_figure(reproduce):
    Path("own.py").write_text(
        f"{OWN}    def adapt(self, images):\n        return super().adapt(images) / (self.options.seed - 2)"
    )
    with pytest.raises(AdaptersError, match=r"1 run\(s\) failed"):
        reproduce("--only", "source", "--method", "own.py:Tent")
    assert rows_of("beside the published")["TENT (added)"][:2] == ["–", "–"]


@pytest.mark.parametrize(
    ("words", "change", "message"),
    [
        ("--set lr=1", ("", ""), "is for a method that --method adds"),
        ("--set model=digits", ("", ""), "as --model"),
        ("--only tnet", ("", ""), "Did you mean 'tent'"),
        ("--only rmt", ("", ""), "rmt needs --clean-images"),
        ("--method source+la", ("", ""), "trains nothing"),
        ("", (SETTING, 'extends = "paper_table1"'), "inherits none"),
        ("", ("lr = 0.05", "lr = [0.05, 0.1]"), "one run of tent"),
        ("", ("[20.0, 31.0]", "[20.0]"), "1 figures for 2 domains"),
        ("", ('metric = "online', 'where.severity = 3\nmetric = "online'), "severity = 3, which no run"),
    ],
)
def test_refusals(reproduce, words, change, message):
    with pytest.raises(AdaptersError, match=message):
        reproduce(*words.split(), setting=SETTING.replace(*change))
    assert not Path("mine").exists()


def test_missing_weights_show_before_anything_is_built(tmp_path):
    with pytest.raises(AdaptersError, match="wrn28_10 needs --weights"):
        CliRunner().invoke(
            adapters.cli.app, ["reproduce", "cotta_cifar10_c", "--out", tmp_path], catch_exceptions=False
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("ours", "spread", "expected"),
    [
        ([16.2], 0.27, "yes, up to 0.87"),  # t(4) × 0.27 × √(1 + 1/5), and half of the last digit
        ([17.0], 0.27, "no, up to 0.87"),
        ([16.2], None, "unknown with one seed"),
        ([15.94], None, "equal, as rounded"),
        ([16.2, 16.2], None, "no, up to 0.05"),
    ],
)
def test_the_verdict(ours, spread, expected):
    assert verdict(Estimate(ours), Figure(15.9, {}, spread, ""), 5) == expected


def test_the_verdict_accuses_one_faithful_reproduction_in_twenty():
    draws = np.random.default_rng(0).normal(30, 1, (2000, 8))
    verdicts = [
        verdict(Estimate(list(row[:3])), Figure(round(float(row[3:].mean()), 4), {}, None, ""), 5) for row in draws
    ]
    assert np.mean([each.startswith("no") for each in verdicts]) == pytest.approx(0.05, abs=0.015)


def test_a_recipe_changes_what_it_extends(tmp_path):
    text = 'extends = "m_continual_cifar10_c"\n[[benchmarks]]\nseverity = 3\n[[methods]]\nmethod = "tent"\nlr = 0.1\n'
    (tmp_path / "r.toml").write_text(f'{text}[[methods]]\nmethod = "deyo"')
    recipe = Recipe.read(tmp_path / "r.toml")
    assert recipe.benchmarks == [built_in()["m_continual_cifar10_c"].benchmarks[0] | {"severity": 3}]
    assert recipe.methods[2] == {"method": "tent", "optimizer": "adam", "lr": 0.1}
    assert (len(recipe.methods), recipe.seeds) == (12, [1, 2, 3, 4, 5])


@pytest.mark.parametrize("name", built_in())
def test_every_published_row_of_ours_has_its_runs(name):
    seed = built_in()[name].seeds[0]
    lines = [line for sheet in plan(name, clean_images=ROOT, seeds=[seed]).sheets for line in sheet.lines]
    assert {line.row for line in lines if not line.runs} <= {"dda"}
    count = 10 if name in ("cotta_imagenet_c", "cotta_gradual_cifar10_c") else 9 if name.startswith("ccc") else 1
    assert {len(line.runs[0]) for line in lines if line.runs} == {count}


def test_eata_runs_only_with_the_source_images_that_the_published_run_had():
    with pytest.raises(AdaptersError, match="eata needs --clean-images"):
        plan("m_correlated_cifar10_c", only=["eata"], seeds=[1])
    assert {job.spec.clean_images for job in plan("ccc_easy", only=["eata"], clean_images=ROOT).jobs.values()} == {None}


# The setting, the model and the method, and what the codebase's configuration gives them.
OPTIONS = [
    (
        "m_correlated_cifar10_c",
        "resnet26_gn",
        "sar",
        {"optimizer": "sgd", "lr": 1e-3, "nesterov": False, "top_layers": 0},
    ),
    ("m_correlated_cifar10_c", "resnet26_gn", "lame", {"affinity": "rbf", "k": 5}),
    ("m_correlated_cifar10_c", "resnet26_gn", "rmt", {"replay_weight": 0, "warmup_images": 0}),
    ("m_continual_imagenet_c", "resnet50", "rmt", {"replay_weight": 0, "warmup_images": 0}),
    ("m_continual_cifar100_c", "resnext29", "eata", {"lr": 1e-3, "fisher_weight": 1, "cosine_margin": 0.1}),
    ("m_continual_cifar100_c", "resnext29", "cotta", {"restore_prob": 0.01, "confidence_threshold": 0.72}),
    ("m_continual_imagenet_c", "vit_b16_torchvision", "tent", {"lr": 2.5e-4, "nesterov": True}),
    ("m_continual_imagenet_c", "vit_b16_torchvision", "sar", {"lr": 1e-3, "nesterov": False}),
    ("m_continual_imagenet_c", "resnet50", "cotta", {"lr": 0.01, "restore_prob": 0.001, "loss": "symmetric"}),
    ("eata_imagenet_c", "resnet50", "eata", {"nesterov": False, "fisher_weight": 2000, "keep_average_on_reset": True}),
    ("sar_label_shift", "resnet50_gn", "sar", {"lr": 2.5e-4, "clear_average_on_reset": False, "top_layers": "named"}),
    ("sar_batch1", "resnet50_gn", "tent", {"lr": 2.5e-4 / 32}),
    ("sar_batch1", "vit_b16_sar", "deyo", {"lr": 2e-3 / 64, "plpd_threshold": 0.2}),
    ("sar_label_shift", "resnet50", "deyo", {"plpd_threshold": 0.2}),
    ("ccc_easy", "resnet50", "rpl", {"lr": 5e-4, "momentum": 0.9, "nesterov": False}),
    ("petta_domainnet126", "resnet50_domainnet", "petta", {"regulariser_weight": 1, "loss": "cross_entropy"}),
]


@pytest.mark.parametrize(("name", "model", "method", "expected"), OPTIONS)
def test_the_defaults_that_a_setting_leans_on_are_its_codebases(name, model, method, expected):
    jobs = plan(name, model=model, only=[method], clean_images=ROOT).jobs.values()
    options = settled(next(iter(jobs)))
    assert {option: getattr(options, option) for option in expected} == pytest.approx(expected)


def settled(job):
    """A tiny network of the same kind settles on the same options."""
    dataset = streams.Settings.parse(**job.stage.build).definition
    classes, model = len(dataset.classes), job.spec.model
    network = tiny_model("vit" if "vit" in model or "swin" in model else "bn")
    if hasattr(network, "head"):
        network.head = nn.Linear(16, classes)
    else:
        network.fc = nn.Linear(48, classes)
        for block in list(network)[:5] if "_gn" in model else []:
            block[1] = nn.GroupNorm(4, block[1].num_features)
    session = adapters.create(job.spec.method, network, family=dataset.family, **job.spec.options)
    session.prepare((job.spec.batch_size, 3, 16, 16))
    return session.options


@needs_shared
def test_the_settings_hold_every_published_figure():
    with (SHARED / "golden/published_results.csv").open(encoding="utf-8") as file:
        lines = [line for line in csv.DictReader(file) if line["setting"] != "clip_cross_dataset"]
    assert len(lines) == 572
    for line in lines:
        tables = built_in()[line["setting"]].published
        metric = {"error": "online_error", "accuracy": "online_acc"}[line["metric"]]
        tables = [
            each for each in tables if (each.model.removesuffix("_recropped"), each.metric) == (line["model"], metric)
        ]
        (figure,) = [each.figures[line["method"]] for each in tables if line["method"] in each.figures]
        assert figure.by_domain.get(line["domain"], figure.mean) == float(line["value"])
        assert figure.source.startswith("second-hand") == line["source"].startswith("second-hand")


def test_the_manual_gives_each_settings_status():
    page = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|.*\| (reproduced|run with a difference|not run) \|$", page, re.MULTILINE)
    listed = {name: status for names, status in rows for name in re.findall(r"`(\w+)`", names)}
    assert listed == {name: setting.status for name, setting in built_in().items()}
