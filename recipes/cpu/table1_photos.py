"""The tables and the figure of docs/explanation/paper.md, from the sweep of table1_photos.toml.

    python recipes/cpu/table1_photos.py SWEEP_FOLDER FIGURE.png

`adapters report` sets a row beside the paper's only on the released images, so this does it by hand.
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from adapters.results.reading import Record
from adapters.results.result import DomainResult, Result
from adapters.studies.setting import built_in

NOISE, PAPER_STEPS = "gaussian_noise", 2344
PAPER = {table.metric: table.figures for table in built_in()["paper_table1"].published}
NAMES = {"tent": "TENT", "tent+la": "TENT + LA"}
COLOURS = {"tent": "#0072b2", "tent+la": "#d55e00"}


def unadapted(results: list[Result]) -> pd.DataFrame:
    columns: dict[str, dict[str, float]] = {}
    for result in (each for each in results if each.method != "tent"):
        scores = {name: domain.all_acc for name, domain in result.domains.items()}
        average = {"average": result.all_acc} if len(scores) > 1 else {}
        columns.setdefault(f"{result.model['name']} {result.method}", {}).update(scores | average)
    theirs = PAPER["all_acc"]["source"].by_domain | {"average": PAPER["all_acc"]["source"].mean}
    return pd.DataFrame({"paper": theirs, **columns}).reindex(["clean", *theirs])


def last_difference(records: dict[bool, Record]) -> str:
    """Photo by photo, so the interval is that of the choice of photos, and not of the seed."""
    plain, adjusted = (records[la].holdout.query("step == step.max()").set_index("id") for la in (False, True))
    gains = 100 * (adjusted.correct.astype(int) - plain.correct.astype(int))
    return f"At the last step LA gains {gains.mean():.1f} ± {1.96 * gains.sem():.1f} points, on {len(gains):,} photos."


def draw(domains: dict[str, DomainResult], source: float) -> Figure:
    figure = Figure(figsize=(7, 3.1), layout="constrained")
    ours, theirs = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    for at, (name, domain) in enumerate(domains.items()):
        ours.plot(domain.curve.step, domain.curve.all, "o-", markersize=3, color=COLOURS[name], label=NAMES[name])
        mean, pear = (PAPER[metric][name].by_domain[NOISE] for metric in ("all_acc", "pear"))
        peak = mean * (1 + pear / 100)
        theirs.bar(at, mean, 0.5, color=COLOURS[name])
        theirs.hlines(peak, at - 0.25, at + 0.25, color="black")
        theirs.text(at, peak + 0.5, f"peak {peak:.1f}", ha="center")
        theirs.text(at, mean - 2.4, f"mean {mean:.1f}", ha="center", color="white", fontsize="small")
    ours.axhline(domain.curve.all[0], color="black", linestyle=":", label="norm")
    ours.axhline(source, color="#999999", linestyle=":", label="source")
    theirs.axhline(PAPER["all_acc"]["source"].by_domain[NOISE], color="#999999", linestyle=":")
    ours.set(xlabel="Step", ylabel="Accuracy on all classes (%)", title="Here, on the photos", ylim=(0, None))
    theirs.set(xticks=[0, 1], xticklabels=NAMES.values(), title=f"The paper, over {PAPER_STEPS:,} steps")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    found = {path.parent: Result.read(path) for path in sorted(Path(sys.argv[1]).glob("runs/*/*/result.json"))}
    print((table := unadapted(list(found.values()))).round(1).to_string(), end="\n\n")
    records = {each.la: Record(each, NOISE, folder) for folder, each in found.items() if each.method == "tent"}
    domains = {"tent": records[False].scores, "tent+la": records[True].scores}
    for name, domain in domains.items():
        print(name, f"AllAcc {domain.all_acc:.1f} ± {domain.all_acc_bound:.1f}, PeAR {domain.pear:.1f}")
        print(pd.DataFrame(dict(domain.curve)).set_index("step").T.round(1).to_string(), end="\n\n")
    print(last_difference(records))
    draw(domains, table["resnet50 source"][NOISE]).savefig(sys.argv[2], dpi=130)
