"""The `adapters` command. torch is imported only once a command needs it."""

import tomllib
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import streams
from adapters.errors import AdaptersError

app = typer.Typer(
    help="Run test-time adaptation methods on `streams` benchmarks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other option. May be repeated.")
]


@app.command()
def run(
    benchmark: Annotated[str, Argument(help="A benchmark folder, or hf://datasets/user/repo.")],
    model: Annotated[str, Option(help="A paper model, a timm name, a transformers repository, or file.py:factory.")],
    method: Annotated[str, Option(help="A method's name, such as tent, or file.py:Class.")],
    out: Annotated[Path, Option(help="The folder for result.json.")],
    weights: Annotated[Path | None, Option(help="A state dict or safetensors file for the model.")] = None,
    la: Annotated[bool, Option("--la", help="Adapt with logit adjustment.")] = False,
    tau: Annotated[float | None, Option(help="The adjustment's strength. [default: 1]")] = None,
    alpha: Annotated[float | None, Option(help="The weight of the old prior. [default: 0.1]")] = None,
    warmup: Annotated[int | None, Option(help="Unadjusted steps. [default: the paper's]")] = None,
    prior: Annotated[str | None, Option(help="prediction, softmax or oracle. [default: prediction]")] = None,
    domain: Annotated[list[str] | None, Option(help="Only this domain. May be repeated.")] = None,
    batch_size: Annotated[int | None, Option(help="[default: the published one]")] = None,
    lr: Annotated[float | None, Option(help="[default: the published one]")] = None,
    optimizer: Annotated[str | None, Option(help="sgd or adam. [default: the published one]")] = None,
    assignments: Assignments = None,
    clean_images: Annotated[
        Path | None, Option(help="A folder or .npz of clean images, for EATA's Fisher term.")
    ] = None,
    eval_points: int = 20,
    holdout_stats: Annotated[
        str, Option(help="Score the hold-out with statistics of the holdout or stream.")
    ] = "holdout",
    drift: Annotated[bool, Option("--drift", help="Record each norm layer's β-drift.")] = False,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    precision: Annotated[str, Option(help="fp32 or bf16.")] = "fp32",
    compile: Annotated[bool, Option("--compile", help="Use torch.compile, with CUDA graphs on a GPU.")] = False,
    memory: Annotated[
        float | None, Option(help="GB of decoded images to keep. [default: a quarter of the device]")
    ] = None,
    seed: int = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Set aside a different result in --out.")] = False,
) -> None:
    """Run one method on a benchmark. A killed run goes on from its last evaluation point."""
    from adapters.runs.result import RESULT
    from adapters.runs.runner import execute
    from adapters.runs.spec import RunSpec

    adjustment = {"tau": tau, "alpha": alpha, "warmup": warmup, "prior": prior}
    if not la and (given := [name for name, value in adjustment.items() if value is not None]):
        raise AdaptersError(f"--{given[0]} is a setting of logit adjustment. Add --la, or leave it out.")
    spec = RunSpec.parse(
        benchmark=benchmark,
        model=model,
        weights=weights,
        method=method,
        la=la,
        **adjustment,
        lr=lr,
        optimizer=optimizer,
        options=_values(assignments),
        domains=domain,
        batch_size=batch_size,
        clean_images=clean_images,
        eval_points=eval_points,
        holdout_stats=holdout_stats,
        drift=drift,
        device=device,
        precision=precision,
        compile=compile,
        memory=memory,
        seed=seed,
    )
    result, reused = execute(spec, out, overwrite)
    print(result.table())
    print(f"{out / RESULT} already held this run." if reused else f"Wrote {out / RESULT}.")


@app.command()
def sweep(
    recipe: Annotated[Path, Argument(help="A TOML file; see recipes/.")],
    out: Annotated[Path, Option(help="The folder for benchmarks and runs.")],
    source: Annotated[list[str] | None, Option(metavar="DATASET=PATH", help="Where a dataset is.")] = None,
    weights: Annotated[list[str] | None, Option(metavar="MODEL=FILE", help="A model's weights.")] = None,
    assignments: Assignments = None,
    benchmarks: Annotated[Path | None, Option(help="Where to keep benchmarks. [default: OUT/benchmarks]")] = None,
    jobs: Annotated[int, Option(min=1, max=256, help="Runs at once on each GPU, or on the CPU.")] = 1,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    part: Annotated[str, Option(metavar="I/N", help="Run only part I of N, counting from 1.")] = "1/1",
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs and the disk needed, and stop.")] = False,
    smoke: Annotated[bool, Option("--smoke", help="Try the grid on a few digits, in seconds.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Download missing datasets.")] = False,
) -> None:
    """Run a recipe. The same command finishes a sweep that was killed."""
    from adapters.sweeps import sweep as sweeps
    from adapters.sweeps.recipe import Overrides, expand

    overrides = Overrides(_paths(source), _paths(weights), _values(assignments), smoke)
    chosen = sweeps.part_of(expand(recipe, benchmarks or out / "benchmarks", overrides), part)
    if dry_run:
        sweeps.describe(chosen, out)
        return
    outcomes = sweeps.sweep(chosen, out, jobs, ray, download=yes)
    counts = Counter(outcome.status for outcome in outcomes)
    print(f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed. Next: adapters report {out}")
    if failures := Counter(outcome.message for outcome in outcomes if outcome.status == "failed"):
        raise AdaptersError("\n".join(f"{count} run(s) failed: {message}" for message, count in failures.items()))


@app.command()
def report(
    folder: Annotated[Path, Argument(help="Every result.json below it is included.")],
    out: Annotated[Path | None, Option(help="[default: FOLDER/report]")] = None,
) -> None:
    """Print the tables, and write them with the figures as Markdown, LaTeX, CSV and HTML."""
    from adapters.report import report

    report(folder, out)


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for its benchmarks, results and figure.")] = Path("demo"),
) -> None:
    """Show forgetting, and logit adjustment against it, on real digits. Offline."""
    from adapters.demo import demo

    demo(out)


def _pairs(assignments: list[str] | None) -> dict[str, str]:
    if malformed := [text for text in assignments or [] if "=" not in text]:
        raise AdaptersError(f"{malformed[0]!r} is not of the form NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in assignments or [])}


def _paths(assignments: list[str] | None) -> dict[str, str]:
    pairs = _pairs(assignments).items()
    return {name: path if path.startswith("hf://") else str(Path(path).expanduser().absolute()) for name, path in pairs}


def _values(assignments: list[str] | None) -> dict[str, Any]:
    """Values as a recipe would have them; anything that is not TOML is a bare word."""

    def value(text: str) -> Any:
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            return text

    return {name.replace("-", "_"): value(text) for name, text in _pairs(assignments).items()}


@app.callback()
def _require_extra() -> None:
    if missing := [name for name in ("torch", "timm", "matplotlib", "psutil", "scipy") if not find_spec(name)]:
        raise AdaptersError(f'{missing[0]} is not installed. In the checkout, run: pip install ".[adapters]"')


def main() -> None:
    streams.run_command(app)
