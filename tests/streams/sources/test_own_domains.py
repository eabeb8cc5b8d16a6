"""A user's own domains, and their own corrupted trees."""

import shutil

import numpy as np
import pytest

import streams
from streams import StreamsError
from tests.samples import hashes, picture, save

DOMAINS, CLASSES = ["Day", "fog"], ["cat", "dog", "owl"]  # a domain may be named like a corruption
FILES = [(domain, name, number) for domain in DOMAINS for name in CLASSES for number in range(3)]


@pytest.fixture
def tree(tmp_path):
    for domain, name, number in FILES:
        pixels = np.full((80, 80, 3), (DOMAINS.index(domain), CLASSES.index(name), number), np.uint8)
        save(tmp_path / "tree" / domain / name / f"{number}.png", pixels)
    return tmp_path / "tree"


@pytest.fixture
def build(tmp_path):
    outs = (tmp_path / f"out{number}" for number in range(99))
    return lambda source, **options: streams.build("folder", next(outs), source=source, cir=1, **options)


def test_a_tree_paths_and_a_column_give_the_same_untouched_images(tree, build, tmp_path, cli):
    benchmark = build(tree, own_domains=True)
    assert (benchmark.domains, benchmark.classes) == (["day", "fog"], CLASSES)
    assert (benchmark.manifest.settings.corrupted, benchmark.manifest.settings.slug) == (False, "folder-cir1")
    for index, domain in enumerate(benchmark.domains):
        assert all(image.getpixel((0, 0))[:2] == (index, label) for image, label in benchmark.stream(domain))
    (tree / "list.csv").write_text("file,domain,class\n" + "".join(f"{d}/{c}/{n}.png,{d},{c}\n" for d, c, n in FILES))
    assert hashes(build(tree / "list.csv").path) == hashes(benchmark.path)
    places = [f"--domain={name}={tree / name}" for name in reversed(DOMAINS)]
    assert cli("build", "folder", *places, "--cir", 1, "--out", tmp_path / "b").returncode == 0
    assert cli("rebuild", benchmark.path, *places, "--out", tmp_path / "c").returncode == 0
    streams.rebuild(benchmark.path, tmp_path / "d", source=tree)
    assert hashes(tmp_path / "b") == hashes(tmp_path / "c") == hashes(tmp_path / "d") == hashes(benchmark.path)
    assert "severity" not in cli("inspect", benchmark.path).stdout


def test_a_class_that_a_domain_lacks_shifts_no_label(tree, build):
    shutil.rmtree(tree / "fog" / "cat")
    holdout = build(tree, own_domains=True, domains=["fog"]).holdout("fog")
    assert sorted((image.getpixel((0, 0))[1], label) for image, label in holdout) == [(1, 1), (2, 2)]


def test_a_tree_with_two_readings_is_a_question(tree, build, tmp_path):
    with pytest.raises(StreamsError, match="If Day, fog are domains, pass --own-domains"):
        build(tree, domains=["clean"])
    pooled = build(tree, domains=["clean"], own_domains=False)
    assert (pooled.classes, pooled.manifest.format_version) == (DOMAINS, 1)
    streams.rebuild(pooled.path, tmp_path / "again", source=tree)
    with pytest.raises(StreamsError, match="could be Day, fog, or the cat"):
        build({"all": tree})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--source {0}/Day --source {0}/fog", "--source is given 2 times"),
        ("--source {0}/Day --domain fog={0}/fog", "either --source or --domain"),
        ("--domain a={0}/Day --domain a={0}/fog", "a name of its own"),
        ("--domain ../a={0}/Day", "may hold only"),
        ("--source {0} --domain night", "no domain night; it has day, fog"),
        ("--domain day={0}/Day --corruption snow", "--source"),
        ("--source {0} --own-domains --severity 3", "--severity is for corruptions"),
    ],
)
def test_no_option_is_dropped(tree, tmp_path, cli, flags, message):
    done = cli("build", "folder", *flags.format(tree).split(), "--out", tmp_path / "b")
    assert (done.returncode, message in done.stderr) == (1, True)


def test_a_corrupted_tree_passes_through(build, tmp_path):
    for shade, block in enumerate(["fog/1", "fog/5", "snow/5"]):
        for _, name, number in FILES:
            save(tmp_path / "c" / block / name / f"{name}{number}.jpg", picture(shade, number))
    benchmark = build(tmp_path / "c")
    assert (benchmark.domains, benchmark.classes, benchmark.manifest.origin) == (["snow", "fog"], CLASSES, "released")
    holdout = benchmark.holdout("fog")
    assert holdout.encoded(0) == next((tmp_path / "c/fog/5").rglob(f"{holdout.source_ids[0]}.jpg")).read_bytes()
    assert build(tmp_path / "c/fog/1", domains=["clean"]).domains == ["clean"]
    with pytest.raises(StreamsError, match="already corrupted"):
        build(tmp_path / "c", constants="cifar")


def test_classes_named_like_corruptions_are_classes(build, tmp_path):
    for name in ("fog", "snow"):
        for number in range(2):
            save(tmp_path / "weather" / name / f"{number}.png", picture(0, number))
    assert build(tmp_path / "weather", domains=["clean"]).classes == ["fog", "snow"]
