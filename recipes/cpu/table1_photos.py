"""The tables and the figure of docs/explanation/paper.md, from the sweep of table1_photos.toml.

    python recipes/cpu/table1_photos.py SWEEP_FOLDER FIGURE.png

`adapters report` sets a row beside the paper's only on the released images, so this does it by hand.
"""

import sys
from importlib.resources import files
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from adapters.results.result import DomainResult, Result

NOISE, PAPER_STEPS = "gaussian_noise", 2344
COLOURS = {"TENT": "#0072b2", "TENT + LA": "#d55e00"}


def published() -> pd.DataFrame:
    table = pd.read_csv(files("adapters.report") / "paper_results.csv", comment="#").query("table == 'table 1'")
    names = table.method.str.upper().replace("SOURCE", "source") + table.prior.notna().map({True: " + LA", False: ""})
    return table.set_index([names, "domain"])


def unadapted(results: list[Result], paper: pd.DataFrame) -> pd.DataFrame:
    columns: dict[str, dict[str, float]] = {}
    for result in (each for each in results if each.method != "tent"):
        scores = {name: domain.all_acc for name, domain in result.domains.items()}
        average = {"average": result.all_acc} if len(scores) > 1 else {}
        columns.setdefault(f"{result.model['name']} {result.method}", {}).update(scores | average)
    theirs = paper.all_acc["source"]
    return pd.DataFrame({"paper": theirs, **columns}).reindex(["clean", *theirs.index])


def draw(domains: dict[str, DomainResult], paper: pd.DataFrame, source: float) -> Figure:
    figure = Figure(figsize=(7, 3.1), layout="constrained")
    ours, theirs = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    for at, (name, domain) in enumerate(domains.items()):
        ours.plot(domain.curve.step, domain.curve.all, "o-", markersize=3, color=COLOURS[name], label=name)
        mean, pear = paper.loc[(name, NOISE), ["all_acc", "pear"]]
        peak = mean * (1 + pear / 100)
        theirs.bar(at, mean, 0.5, color=COLOURS[name])
        theirs.hlines(peak, at - 0.25, at + 0.25, color="black")
        theirs.text(at, peak + 0.5, f"peak {peak:.1f}", ha="center")
        theirs.text(at, mean - 2.4, f"mean {mean:.1f}", ha="center", color="white", fontsize="small")
    ours.axhline(domain.curve.all[0], color="black", linestyle=":", label="norm")
    ours.axhline(source, color="#999999", linestyle=":", label="source")
    theirs.axhline(paper.all_acc["source", NOISE], color="#999999", linestyle=":")
    ours.set(xlabel="Step", ylabel="Accuracy on all classes (%)", title="Here, on the photos", ylim=(0, None))
    theirs.set(xticks=[0, 1], xticklabels=list(domains), title=f"The paper, over {PAPER_STEPS:,} steps")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    results, paper = [Result.read(path) for path in sorted(Path(sys.argv[1]).glob("runs/*/*/result.json"))], published()
    print((table := unadapted(results, paper)).round(1).to_string(), end="\n\n")
    runs = sorted((each for each in results if each.method == "tent"), key=lambda each: each.la)
    domains = {"TENT + LA" if each.la else "TENT": each.domains[NOISE] for each in runs}
    for name, domain in domains.items():
        print(name, f"AllAcc {domain.all_acc:.1f}, PeAR {domain.pear:.1f}, online {domain.online_acc:.1f}")
        print(pd.DataFrame(dict(domain.curve)).set_index("step").T.round(1).to_string(), end="\n\n")
    draw(domains, paper, table["resnet50 source"][NOISE]).savefig(sys.argv[2], dpi=130)
