"""Made-up results with scores chosen by the test, and reading a report back."""

import csv
import json

import streams
from adapters.report import spreadsheet
from adapters.report.comparisons import compare
from adapters.report.tables import section_of
from adapters.results.metrics import METRICS
from adapters.results.result import BenchmarkFacts, Curve, DomainResult, Result, Scores
from adapters.results.spec import RunSpec
from adapters.studies.finished import Finished

CORRUPTIONS = streams.Settings(dataset="imagenet_c").domain_names
USUAL = [METRICS["all_acc"], METRICS["pear"]]
# As results store them
OPTIMISER = {"optimizer": "sgd", "lr": 2.5e-4, "momentum": 0.9, "nesterov": False}
PARTS = {"tau": 1.0, "alpha": 0.1, "warmup": 0, "prior": "prediction", "variant": "ours", "pan": False}


def result(method="tent", acc=40.0, *, la=False, seed=0, pear=5.0, updated=None, model="resnet50", **changes):
    """By default in the setting of the paper's Table 1, on fog alone. `acc` may map domains to accuracies.

    `settings`, `benchmark`, `run` and `fields` change those parts, `chosen` the options as a user does, and
    `defaults` the options as a method does.
    """
    trains = method not in ("source", "norm", "lame", "norm_alpha")
    if updated is None:
        updated = 100.0 if trains else 0.0
    accuracies = acc if isinstance(acc, dict) else {"fog": acc}
    domains = {
        name: _domain(value, changes.get("online", value), pear, updated, la) for name, value in accuracies.items()
    }
    settings = streams.Settings(**{"dataset": "imagenet_c", "seed": seed} | changes.get("settings", {}))
    chosen = changes.get("chosen", {})
    run = RunSpec(benchmark="b", model=model, method=method, seed=seed, la=la, options=chosen)
    run = run.model_copy(update=changes.get("run", {}))
    options = {"seed": run.seed, "precision": run.precision, "family": "imagenet", "batch_size": run.batch_size or 64}
    if trains:
        options |= OPTIMISER | {"logit_adjustment": la} | PARTS
    content = f"{settings.seed}-{settings.cir}-content"
    benchmark = {
        "fingerprint": f"print{seed}",
        "content": content,
        "origin": "released",
        "nonstandard": [],
        "source": "s",
    }
    fields = {
        "key": "key",
        "model": {"name": model, "digest": f"digest-{model}"},
        "method_digest": None,
        "calibration": None,
        "environment": {"tta-streams": "0.1.0"},
    }
    return Result(
        **Scores.mean_of(domains.values()),
        **fields | changes.get("fields", {}),
        method=method,
        la=la,
        run=run,
        options=options | changes.get("defaults", {}) | chosen,
        benchmark=BenchmarkFacts(settings=settings, **benchmark | changes.get("benchmark", {})),
        seconds=1,
        domains=domains,
    )


def _domain(acc, online, pear, updated, la):
    return DomainResult(
        all_acc=acc,
        pear=pear,
        visible_acc=acc + 9,
        hidden_acc=acc - 1,
        online_acc=online,
        updated=updated,
        curve=Curve(step=[0, 1, 2], all=[acc] * 3, visible=[acc + 9] * 3, hidden=[acc - 1] * 3),
        prior_similarity=[0.5, 0.75] if la else [],
    )


def save(folder, results):
    for number, each in enumerate(results):
        (folder / f"run{number}").mkdir(parents=True)
        (folder / f"run{number}" / "result.json").write_text(json.dumps(each.model_dump(mode="json")))
    return folder


def comparisons(results, **choices):
    return compare([each if isinstance(each, Finished) else Finished(each) for each in results], **choices)


def sections(results, metrics=USUAL, **choices):
    return [section_of(comparison, metrics) for comparison in comparisons(results, **choices)]


def tables(results, **choices):
    """Those of the only setting, by name."""
    (section,) = sections(results, **choices)
    return {table.name: table for table in section.tables}


def block(table):
    """The cells as text, by the label of their line."""
    return {str(label): [str(cell) for cell in cells] for label, *cells in table.lines}


def scores(results, **choices):
    return block(tables(results, **choices)["all_acc"])


def averages(results):
    """The CSV's lines for the average, by label."""
    lines = csv.DictReader(spreadsheet.render(comparisons(results), USUAL).decode().splitlines())
    return {line["label"]: line for line in lines if line["domain"] == "average"}
