import pytest
from boltons.iterutils import unique

import streams
from adapters.report import report
from adapters.studies import sweep as sweeps
from adapters.studies.jobs import Job, Overrides
from adapters.studies.plan import expand
from adapters.studies.workers import Site
from tests.adapters.studies.sweeps import jobs_of
from tests.shared import ROOT

RECIPES = sorted((ROOT / "recipes").rglob("*.toml"))


def test_a_grid_has_no_run_twice_and_none_that_means_nothing(recipe):
    jobs = jobs_of(recipe('method = ["norm", "tent"]\nla = [false, true]\ntau = [0.5, 1]', "seeds = [0, 1]"))
    found = [(job.spec.seed, job.stage.build["seed"], job.spec.method, job.spec.la, job.spec.options) for job in jobs]
    variants = [("norm", False, {}), ("tent", False, {}), ("tent", True, {"tau": 0.5}), ("tent", True, {"tau": 1})]
    assert found == [(seed, seed, *variant) for seed in (0, 1) for variant in variants]


@pytest.mark.parametrize(
    ("methods", "top", "message"),
    [
        ('method = "tent"', "seed = [0]", "seeds"),
        ('method = "tent"\ntua = 1', "", "tau"),
        ('methd = "tent"', "", "method"),
        ('method = "tnet"', "", "tent"),
        ('method = "sar"\nrho = -1', "", "rho"),
        ('method = "tent"\n[[benchmarks]]\ndataset = "digits"\nseverty = 1', "", "severity"),
        ('method = "tent"\n[[benchmarks]]\ndataset = "digits"\ncorruptions = ["fog"]', "", "domains"),
        ("method = tent", "", "not TOML"),
        ("method = []", "", "no runs"),
        ('method = ["norm", "tent"]\nla = "false"', "", "la = 'false'.*without quotes"),
        ('method = "tent"\nla = [0, 1]', "", "la = 0.*true or false"),
        ('method = "tent"\nnesterov = "no"', "", "nesterov.*true or false"),
        ('method = "tent"\nlr = true', "", "lr = True.*a number"),
        ('method = "tent"\n[[benchmarks]]\ndataset = "digits"\ncir = true', "", "cir = True.*a number"),
        ('method = "tent"', "seeds = [true]", "seeds"),
        ('method = "tent"\ntau = [0.5, 1]', "", "tau.*Add la = true"),
        ('method = "tent"\nla = true\n[[methods]]\nmethod = "sar"\nalpha = 0.5', "", "alpha.*Add la = true"),
        ('method = "norm"\nlr = 0.1', "", "lr.*none of the methods"),
        ('method = ["norm", "tent"]\nla = true', "", "norm trains nothing"),
    ],
)
def test_mistakes_are_named(methods, top, message, recipe):
    with pytest.raises(streams.StreamsError, match=message):
        jobs_of(recipe(methods, top))


def test_what_the_command_line_sets_must_bear_on_a_run(recipe, capsys):
    with pytest.raises(streams.StreamsError, match="tau in --set"):
        jobs_of(recipe('method = "tent"'), run={"tau": 2})
    jobs_of(recipe('method = "tent"'), weights={"resnet5O": "/w.pt"})
    assert "--weights resnet5O" in capsys.readouterr().err


def test_a_recipe_saved_on_windows_is_the_same(recipe):
    path = recipe('method = "tent"')
    jobs = jobs_of(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert jobs_of(path) == jobs


def test_parts_share_out_every_run():
    jobs = jobs_of(ROOT / "recipes" / "table1.toml")
    parts = [sweeps.part_of(jobs, f"{index}/5") for index in range(1, 6)]
    assert sorted(job.name for part in parts for job in part) == sorted(job.name for job in jobs)
    for part in ("0/5", "6/5", "2"):
        with pytest.raises(streams.StreamsError, match="I/N"):
            sweeps.part_of(jobs, part)


def test_a_smoke_run_gets_digits_for_clean_images(recipe, tmp_path, in_process):
    jobs = jobs_of(recipe('method = "rmt"\nclean_images = "absent.npz"'), smoke=True)
    assert [outcome.status for outcome in sweeps.sweep(jobs, Site(tmp_path))] == ["done"]


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.toml")), ids=lambda path: path.stem)
def test_the_papers_recipes_follow_the_authors_protocol(path):
    assert {job.stage.build["protocol"] for job in jobs_of(path)} == {"authors"}


def test_the_study_of_pan_has_its_controls_on_every_benchmark_of_its_table():
    jobs = [
        job for name in ("small_cnn", "resnet20", "rivals") for job in jobs_of(ROOT / f"recipes/cpu/pan_{name}.toml")
    ]
    for control in ("source", "norm_ema"):
        assert {job.stage.name for job in jobs if job.spec.method == control} == {job.stage.name for job in jobs}


@pytest.fixture(scope="module")
def tried():
    """Many recipes shrink to the same runs on the same benchmarks, and so to the same names."""
    return set()


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_runs_when_shrunk(path, tried, tmp_path, tmp_path_factory, in_process):
    if not path.stem.startswith("pan_"):  # those are one study, whose controls run once
        assert {"source", "norm"} <= {job.spec.method for job in jobs_of(path) if isinstance(job, Job)}
    jobs = expand(path, tmp_path_factory.getbasetemp() / "smoke", Overrides(smoke=True))
    if path.stem not in ("figure3", "tuning"):  # each run and each benchmark once, and not every pair
        jobs = [*unique(jobs, lambda job: job.name.rpartition("/")[2]), *unique(jobs, lambda job: job.stage.name)]
        jobs = [job for job in jobs if job.name not in tried]
        tried.update(job.name for job in jobs)
    assert [outcome for outcome in sweeps.sweep(jobs, Site(tmp_path)) if outcome.status != "done"] == []
    if path.stem == "figure3":
        report(tmp_path, None)
        assert len(list((tmp_path / "report").glob("sweep-*.pdf"))) >= 2
