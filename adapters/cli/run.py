"""`adapters run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from adapters.cli.arguments import RUNNING, Assignments, HoldoutShare, require, values
from adapters.errors import AdaptersError

commands = Typer()


@commands.command()
def run(
    benchmark: Annotated[str, Argument(help="A benchmark folder, or hf://datasets/user/repo.")],
    model: Annotated[str, Option(help="A paper model, a timm name, a transformers repository, or file.py:factory.")],
    method: Annotated[str, Option(help="A name from `adapters list methods`, file.py:Class or file.py:function.")],
    out: Annotated[Path, Option(help="The folder for result.json.")],
    weights: Annotated[Path | None, Option(help="A checkpoint or safetensors file, or FILE:ENTRY.")] = None,
    la: Annotated[bool, Option("--la", help="Adapt with logit adjustment.")] = False,
    pan: Annotated[bool, Option("--pan", help="Train on prior-adjusted statistics.")] = False,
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
        Path | None, Option(help="A folder or .npz of clean images, for methods that use source data.")
    ] = None,
    eval_points: Annotated[int | None, Option(help="[default: 20, or the authors' intervals]")] = None,
    mask_outputs: Annotated[
        bool | None, Option(help="Keep only the outputs of classes that the source has. [default: as the field does]")
    ] = None,
    save_model: Annotated[bool, Option("--save-model", help="Write the weights as each domain ends.")] = False,
    holdout_stats: Annotated[
        str, Option(help="Score the hold-out with statistics of the holdout or stream.")
    ] = "holdout",
    holdout_share: HoldoutShare = None,
    drift: Annotated[bool, Option("--drift", help="Record each norm layer's β-drift.")] = False,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    precision: Annotated[str, Option(help="fp32 or bf16.")] = "fp32",
    compile: Annotated[bool, Option("--compile", help="Use torch.compile, with CUDA graphs on a GPU.")] = False,
    memory: Annotated[
        float | None, Option(help="GB of decoded images to keep. [default: a quarter of the device]")
    ] = None,
    seed: int = 0,
    record: Annotated[bool, Option(help="Keep every prediction, for later metrics.")] = True,
    tracker: Annotated[str | None, Option(help="Log curves as they come: tensorboard, or file.py:Class.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Set aside a different result in --out.")] = False,
) -> None:
    """Run one method on a benchmark. A killed run goes on from its last evaluation point."""
    require(*RUNNING)
    from adapters.results.result import RESULT
    from adapters.results.spec import RunSpec
    from adapters.runs.runner import execute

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
        pan=pan or None,
        lr=lr,
        optimizer=optimizer,
        options=values(assignments),
        domains=domain,
        batch_size=batch_size,
        clean_images=clean_images,
        eval_points=eval_points,
        mask_outputs=mask_outputs,
        save_model=save_model,
        holdout_stats=holdout_stats,
        holdout_share=holdout_share,
        drift=drift,
        device=device,
        precision=precision,
        compile=compile,
        memory=memory,
        seed=seed,
        record=record,
        tracker=tracker,
    )
    result, reused = execute(spec, out, overwrite)
    print(result.table())
    print(f"{out / RESULT} already held this run." if reused else f"Wrote {out / RESULT}.")
