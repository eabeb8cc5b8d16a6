"""The paper's Figure 1 on real digits: TENT forgets on a one-class stream, and logit adjustment slows that."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import streams
from adapters.core.session import Session
from adapters.models.layers import before_each
from adapters.results.result import RESULT, Result
from adapters.results.spec import RunSpec
from adapters.runs.feed import as_input
from adapters.runs.runner import Run

NOISE, VISIBLE_DIGIT, STEPS, BATCH_SIZE = "gaussian_noise", 5, 600, 64
DRAWN_DIGITS = {0: "#0072b2", 1: "#009e73", VISIBLE_DIGIT: "#d55e00"}

# title: benchmark, method, logit adjustment, colour, line style
RUNS = {
    "source": ("one_class", "source", False, "#999999", ":"),
    "norm": ("one_class", "norm", False, "#222222", ":"),
    "TENT, one class": ("one_class", "tent", False, "#d55e00", "-"),
    "TENT + LA, one class": ("one_class", "tent", True, "#d55e00", "--"),
    "TENT, balanced": ("balanced", "tent", False, "#0072b2", "-"),
}


def demo(out: Path) -> None:
    build = partial(streams.build, "digits", domains=[NOISE], length=STEPS * BATCH_SIZE, layout="compact")
    build(out / "one_class", classes=[VISIBLE_DIGIT])
    build(out / "balanced", cir=1)

    results, features = {}, {}
    holdout = streams.load(out / "one_class").holdout(NOISE)
    with streams.progress("Adapting", len(RUNS) * STEPS * BATCH_SIZE) as advance:
        for title, (benchmark, method, la, _, _) in RUNS.items():
            spec = RunSpec.parse(
                benchmark=str(out / benchmark), model="digits", method=method, la=la, batch_size=BATCH_SIZE
            )
            folder = out / "runs" / (f"{benchmark}-{method}+la" if la else f"{benchmark}-{method}")
            folder.mkdir(parents=True, exist_ok=True)
            run = Run(spec, torch.device("cpu"))
            results[title] = run.execute(folder, advance)
            features[title] = _features(run.session, holdout)

    print(f"{'':<22}{'AllAcc':>8}{'PeAR':>8}{'visible':>9}{'hidden':>8}{'updated':>9}")
    for title, r in results.items():
        hidden = "–" if r.hidden_acc is None else f"{r.hidden_acc:.1f}"
        print(f"{title:<22}{r.all_acc:8.1f}{r.pear:8.1f}{r.visible_acc:9.1f}{hidden:>8}{r.updated:8.0f}%")
    _draw(results, features, holdout.labels).savefig(out / "figure1.png", dpi=130)
    print(f"\nWrote {out / 'figure1.png'}, and a {RESULT} for each run under {out / 'runs'}.")


def _features(session: Session, holdout: streams.Samples) -> np.ndarray:
    """What enters the classifier, for each image of the hold-out."""
    inputs: list[torch.Tensor] = []
    with before_each(list(session.model.children())[-1:], lambda _, features: inputs.append(features)):
        for pixels, _ in holdout.batches(BATCH_SIZE):
            session.predict(as_input(torch.from_numpy(pixels)))
    return torch.cat(inputs).numpy()


def _draw(results: dict[str, Result], features: dict[str, np.ndarray], labels: np.ndarray) -> Figure:
    figure = Figure(figsize=(13, 3.9), layout="constrained")
    curves, *views = figure.subplots(1, 4, width_ratios=[1.5, 1, 1, 1])
    for title, result in results.items():
        curve = result.domains[NOISE].curve
        curves.plot(curve.step, curve.all, label=title, color=RUNS[title][3], linestyle=RUNS[title][4])
    curves.set(xlabel="step", ylabel="hold-out accuracy, all ten digits (%)", title="Noisy digits")
    figure.legend(loc="outside lower left", ncols=len(results), frameon=False)

    # One plane for all three views, through the means of the drawn digits before any training, so that shifts show.
    means = np.stack([features["norm"][labels == digit].mean(0) for digit in DRAWN_DIGITS])
    plane = np.linalg.svd(means - means.mean(0), full_matrices=False)[2][:2].T
    for axes, title in zip(views, ["TENT, balanced", "TENT, one class", "TENT + LA, one class"], strict=True):
        if axes is not views[0]:
            axes.sharex(views[0])
            axes.sharey(views[0])
        _scatter(axes, features[title] @ plane, means @ plane, labels)
        axes.set(title=title, xticks=[], yticks=[], xlabel="final features; ✕ is the mean before")
    views[0].legend(title="digit", frameon=False)
    return figure


def _scatter(axes: Axes, points: np.ndarray, before: np.ndarray, labels: np.ndarray) -> None:
    for (digit, colour), mean in zip(DRAWN_DIGITS.items(), before, strict=True):
        axes.scatter(
            points[labels == digit, 0], points[labels == digit, 1], s=12, color=colour, alpha=0.7, label=str(digit)
        )
        axes.scatter(mean[0], mean[1], s=90, marker="X", color=colour, edgecolor="black", zorder=3)
