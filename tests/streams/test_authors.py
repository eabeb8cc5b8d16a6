"""The authors' protocol, their class lists, and related classes."""

import json
from collections import Counter

import numpy as np
import pytest

import streams
from streams import Settings, StreamsError
from streams.datasets import BUILT_IN
from streams.plan import make_plan
from streams.store.layout import lay_out
from tests.samples import hashes, small_benchmark, write_npz
from tests.shared import SHARED, needs_shared


def plan(dataset, sizes, **options):
    settings = Settings.parse(dataset=dataset, **options)
    images = {f"{label}-{number}": label for label, size in enumerate(sizes) for number in range(size)}
    return make_plan(settings, dict.fromkeys(settings.domain_names, images))[0]


def shown(domain):
    return [domain.pool[index] for index in domain.order]


@needs_shared
def test_the_named_sets_are_the_authors():
    for dataset, sets in json.loads((SHARED / "golden" / "class_sets.json").read_bytes()).items():
        for name, labels in sets.items():
            assert plan(dataset, [2] * (max(labels) + 1), class_set=name, length=800).visible == set(labels)


@pytest.mark.parametrize("dataset", ["imagenet_c", "cifar100_c"])
def test_related_classes_are_nested_and_fill_a_group_before_leaving_it(dataset):
    paths = {name: path.split("/") for path, names in BUILT_IN[dataset].hierarchy.items() for name in names}
    ancestors = {label: paths[name] for label, name in enumerate(BUILT_IN[dataset].classes)}
    groups = {}
    for label, path in ancestors.items():
        for depth in range(len(path) + 1):
            groups.setdefault(tuple(path[:depth]), set()).add(label)
    drawn = set()
    for seed in range(4):
        options = {"select": "related", "seed": seed, "domains": ["fog"]}
        sets = [plan(dataset, [2] * len(ancestors), cir=cir, **options).visible for cir in (0.01, 0.1, 0.37)]
        assert sets[0] < sets[1] < sets[2]
        assert len(sets[1]) == len(ancestors) // 10
        for visible in sets:
            begun = [members for members in groups.values() if members & visible and members - visible]
            assert all(a <= b or b <= a for a in begun for b in begun)  # one unfinished branch
        drawn.add(sets[1])
    assert len(drawn) > 1


def test_the_stream_is_drawn_with_replacement_and_the_seed_only_shuffles_it():
    sizes = [10] * 8 + [90] + [10] * 91
    first, second = (plan("cifar100_c", sizes, protocol="authors", seed=seed) for seed in (0, 1))
    assert first.visible == set(BUILT_IN["cifar100_c"].class_sets["vehicles_10"])
    assert (len(first.order), len(set(first.holdout))) == (3 * sum(sizes), sum(sizes))
    assert shown(first) != shown(second)
    assert Counter(shown(first)) == Counter(shown(second))
    assert np.mean([item.label == 8 for item in shown(first)]) == pytest.approx(0.5, abs=0.03)
    counts = np.bincount(first.order)
    assert counts.var() == pytest.approx(counts.mean(), rel=0.3)  # independent draws, not even repeats


def test_domainnet_draws_every_class_equally_often():
    domain = plan("domainnet126", [5, 5, 500] + [5] * 123, protocol="authors", length=13_000)
    assert all(abs(count - 1000) < 120 for count in Counter(item.label for item in shown(domain)).values())


def test_the_commands_say_that_stream_images_are_scored(tmp_path, cli):
    source = write_npz(tmp_path / "s.npz", classes=100, per_class=2, size=(32, 32))
    flags = ["--protocol", "authors", "--cir", 0.01, "--corruption", "clean", "--out", tmp_path / "b"]
    built = cli("build", "cifar100_c", "--source", source, *flags)
    assert "no class list for CIR 0.01, so the classes are a related set" in built.stderr
    for name in ("inspect", "verify"):
        assert "stream images too" in cli(name, tmp_path / "b").stdout
    benchmark = streams.load(tmp_path / "b")
    assert (benchmark.scored_every, len(benchmark.holdout("clean")), benchmark.manifest.format_version) == (
        1000,
        200,
        2,
    )
    streams.rebuild(tmp_path / "b", tmp_path / "again", source=source)
    assert hashes(tmp_path / "again") == hashes(tmp_path / "b")


@pytest.mark.parametrize("layout", ["sequence", "compact"])
def test_an_image_that_is_both_streamed_and_scored_is_read_from_either(tmp_path, layout):
    source = write_npz(tmp_path / "s.npz", classes=100, per_class=2, size=(32, 32))
    options = {"protocol": "authors", "domains": ["contrast"], "layout": layout}
    benchmark = streams.build("cifar100_c", source=source, out=tmp_path / "b", **options)
    stream, holdout = benchmark.stream("contrast"), benchmark.holdout("contrast")
    scored = dict(zip(holdout.source_ids, holdout, strict=True))
    assert list(stream) == [scored[name] for name in stream.source_ids]


def test_verify_notices_an_index_that_points_elsewhere(tmp_path, monkeypatch):
    def one_block_off(*arguments):
        contents, (first, *rest) = lay_out(*arguments)
        return contents, [first._replace(offset=first.offset + 512), *rest]

    source = write_npz(tmp_path / "s.npz", classes=100, per_class=2, size=(32, 32))
    monkeypatch.setattr("streams.store.write.lay_out", one_block_off)
    benchmark = streams.build("cifar100_c", source=source, out=tmp_path / "b", protocol="authors", domains=["clean"])
    with pytest.raises(StreamsError, match="does not point at"):
        streams.verify(benchmark)


def test_unused_settings_leave_the_first_format(tmp_path):
    manifest = small_benchmark(tmp_path, domains=["clean"], protocol="strict", select="random").manifest
    assert (manifest.format_version, manifest.scored_every) == (1, None)
    assert not {"protocol", "select", "class_set"} & manifest.settings.model_dump().keys()


@pytest.mark.parametrize("protocol", ["strict", "authors"])
@pytest.mark.parametrize("choice", [{}, {"select": "random"}, {"select": "related"}, {"class_set": "vehicles_10"}])
def test_settings_survive_being_saved(protocol, choice):
    settings = Settings.parse(dataset="cifar100_c", protocol=protocol, **choice)
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "domainnet126", "select": "related"}, "no class hierarchy"),
        ({"class_set": "dogs100"}, "Did you mean 'dogs_100'"),
        ({"class_set": "dogs_100", "cir": 0.1}, "not both"),
        ({"protocol": "authors", "holdout": 0.5}, "scores every image"),
        ({"protocol": "authors", "scenario": "mixed"}, "one order"),
    ],
)
def test_contradictions_are_refused(options, message):
    with pytest.raises(StreamsError, match=message):
        Settings.parse(**{"dataset": "imagenet_c"} | options)


def test_a_named_set_is_never_cut_down_to_the_source():
    with pytest.raises(StreamsError, match="of vehicles_10 cannot be visible"):
        plan("cifar100_c", [2] * 50, protocol="authors")
