import csv
import html
import json
import re
import subprocess
import sys
from statistics import fmean

import pytest
from markdown_it import MarkdownIt

import adapters
from adapters import AdaptersError
from adapters.report import report
from tests.adapters.report.results import result, save
from tests.samples import small_benchmark

# Each class scores by the nearness of its colour, so the network starts out right and has something to forget.
NETWORK = """
import torch
from torch import nn

def network():
    colours = (torch.arange(10)[:, None] * torch.tensor([23, 89, 151]) % 230).float()
    colours = (colours - colours.mean(0)) / colours.std(0)
    head = nn.Linear(3, 10)
    head.weight.data, head.bias.data = colours, -colours.square().sum(1) / 2
    return nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
"""


def read_csv(folder):
    return list(csv.DictReader((folder / "report.csv").read_text(encoding="utf-8").splitlines()))


def test_real_runs_are_reported_without_torch(tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    runs = {}
    for seed in (0, 1):
        benchmark = small_benchmark(tmp_path, f"benchmark{seed}", seed=seed, length=60)
        for method, la in [("norm", False), ("tent", False), ("tent", True)]:
            out = tmp_path / "runs" / f"{method}-{la}-{seed}"
            settings = {"batch_size": 10, "eval_points": 3, "lr": 0.2, "drift": True, "device": "cpu", "seed": seed}
            runs[method, la, seed] = adapters.run(
                benchmark.path, out=out, model=f"{tmp_path}/net.py:network", method=method, la=la, warmup=0, **settings
            )

    script = "import sys; sys.modules['torch'] = None; import adapters.cli; adapters.cli.main()"  # as if it were absent
    done = subprocess.run(
        [sys.executable, "-c", script, "report", "runs"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

    out = tmp_path / "runs/report"
    lines = {line["label"]: line for line in read_csv(out) if line["domain"] == "average"}
    assert {label: line["seeds"] for label, line in lines.items()} == {"norm": "2", "TENT": "2", "TENT + LA": "2"}
    plain, adjusted = (fmean(runs["tent", la, seed].all_acc for seed in (0, 1)) for la in (False, True))
    assert plain != adjusted
    assert float(lines["TENT + LA"]["all_acc"]) == pytest.approx(adjusted)
    assert float(lines["TENT + LA"]["all_acc_gain"]) == pytest.approx(adjusted - plain)
    page = (out / "report.html").read_text(encoding="utf-8")
    for text in (done.stdout, page, *((out / f"report.{end}").read_text(encoding="utf-8") for end in ("md", "tex"))):
        assert f"{adjusted:.1f}" in text
    for kind in ("accuracy", "prior-similarity", "beta-drift"):
        assert (out / f"{kind}-own-images-severity-2-cir-0.3-network.pdf").read_bytes().startswith(b"%PDF")
        assert (out / f"{kind}-own-images-severity-2-cir-0.3-network.png").read_bytes().startswith(b"\x89PNG")
    assert [address[:15] for address in re.findall(r'(?:src|href)="([^#][^"]*)"', page)] == ["data:image/png;"] * 4


def test_users_text_stays_text(tmp_path, capsys):
    name = r"=<b>a|b *c* [red] $\oops{$ 5%_&amp;#~^"
    odd = result(name, {name: 5.0}, model=name, chosen={"note": name + "\n\x1b[2J"}, fields={"method_digest": "abc"})
    out = tmp_path / "out"
    report(save(tmp_path / "runs", [odd]), out)  # matplotlib would fail on the name, if it read it as mathematics

    printed = capsys.readouterr().out
    assert f"Set for {name}: note={name}  [2J." in printed
    assert "\x1b[2J" not in printed
    markdown = MarkdownIt().enable("table").render((out / "report.md").read_text(encoding="utf-8"))
    for page in (markdown, (out / "report.html").read_text(encoding="utf-8")):
        assert "<b>a" not in page
        assert re.findall(r"<t[hd][^>]*>(?:<button>)?(=.*?)</(?:th|td|button)>", page) == [html.escape(name)] * 5
    latex = r"=\textless{}b\textgreater{}a\textbar{}b {*}c{*} {[}red{]} \$\textbackslash{}oops\{\$ 5\%\_\&amp;\#"
    tex = (out / "report.tex").read_text(encoding="utf-8")
    assert f"\n{latex}\\textasciitilde{{}}\\textasciicircum{{}} & 5.0 & 5.0 \\\\\n" in tex
    assert "\\oops" not in tex
    line = read_csv(out)[0]
    assert [line[column] for column in ("model", "method", "label", "domain")] == [f"'{name}"] * 4


@pytest.mark.usefixtures("blank_figures")
def test_a_new_report_replaces_the_old_one_and_nothing_else(tmp_path):
    out = tmp_path / "out"
    report(save(tmp_path / "first", [result(model="old")]), out)
    (out / "accuracy-mine.png").write_text("mine")
    (tmp_path / "beside").write_text("mine")
    with (out / ".report-files").open("a") as ledger:
        ledger.write("../beside\n")
    report(save(tmp_path / "second", [result(model="new")]), out)
    assert sorted(path.name for path in out.glob("*.png")) == [
        "accuracy-imagenet-c-severity-5-cir-0.1-new.png",
        "accuracy-mine.png",
    ]
    assert read_csv(out)[0]["model"] == "new"
    assert (tmp_path / "beside").exists()


@pytest.mark.usefixtures("blank_figures")
def test_a_file_that_no_report_wrote_is_not_overwritten(tmp_path):
    (tmp_path / "report.tex").write_text("my paper")
    with pytest.raises(AdaptersError, match=r"report\.tex was not written by a report"):
        report(save(tmp_path / "runs", [result()]), tmp_path)
    assert (tmp_path / "report.tex").read_text() == "my paper"
    assert not (tmp_path / "report.md").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: fields.pop("all_acc"),
        lambda fields: fields["domains"].clear(),
        lambda fields: fields["options"].pop("batch_size"),
        lambda fields: fields["domains"]["fog"]["curve"]["all"].pop(),
        lambda fields: fields["domains"]["fog"]["prior_similarity"].pop(),
    ],
)
def test_a_damaged_result_is_named(tmp_path, damage):
    path = save(tmp_path, [result(), result(la=True)]) / "run1/result.json"
    fields = json.loads(path.read_text())
    damage(fields)
    path.write_text(json.dumps(fields))
    with pytest.raises(AdaptersError, match=rf"{re.escape(str(path))} .*damaged"):
        report(tmp_path)


def test_nothing_to_report(tmp_path):
    with pytest.raises(AdaptersError, match=r"no result\.json below"):
        report(tmp_path)
    with pytest.raises(AdaptersError, match="not a folder"):
        report(tmp_path / "absent")
