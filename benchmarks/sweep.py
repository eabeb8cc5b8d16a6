"""A sweep from the files on disk to its figures, beside the same runs in mariodoebler/test-time-adaptation.

    python benchmarks/sweep.py DATA [--peer "env -C PEER/classification python test_time.py"] [MODEL[:BATCHES]]...

A sweep has `source`, and TENT, EATA and SAR at two rates, each with two seeds. Every stream is Gaussian noise at
severity 5, in the peer's order for that seed, and has every image unless you give BATCHES. It needs Linux.
With --one-run, a single `adapters run` of TENT is timed in its place, and peak memory is compared too.

DATA holds CIFAR-10-C/, ImageNet-C/, cifar10_resnet20.safetensors and cifar10_resnet26_gn.safetensors. EATA's source
images are in clean/cifar10_c/ and clean/imagenet_c/. They must be one batch, as each side shuffles them its own way.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from measure import heading, row

from adapters.results.result import RESULT, Result

ADAPTERS = str(Path(sys.executable).with_name("adapters"))
DOMAIN, RATES, SEEDS = "gaussian_noise", (2.5e-4, 1e-3), (1, 2)
FOLDERS = {"cifar10_c": "CIFAR-10-C", "imagenet_c": "ImageNet-C"}
SETTINGS = {"cifar10_c": {"optimizer": "adam"}, "imagenet_c": {"optimizer": "sgd", "nesterov": True}}  # the peer's
SAR = {"clear_average_on_reset": True, "top_layers": "named"}


class Model(NamedTuple):
    ours: str
    theirs: str
    weights: str | None
    dataset: str
    batch_size: int


RESNET20 = f"{Path(__file__).resolve().parents[1]}/recipes/resnet20.py:ResNet20"
VIT_B16 = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
MODELS = {
    "resnet20": Model(RESNET20, "resnet20", "cifar10_resnet20.safetensors", "cifar10_c", 200),
    "resnet26_gn": Model("resnet26_gn", "resnet26_gn", "cifar10_resnet26_gn.safetensors", "cifar10_c", 200),
    "resnet18": Model("resnet18.a1_in1k", "resnet18.a1_in1k", None, "imagenet_c", 64),
    "resnet50": Model("resnet50.tv_in1k", "resnet50.tv_in1k", None, "imagenet_c", 64),
    "vit_b16": Model(VIT_B16, VIT_B16, None, "imagenet_c", 64),
}


class Run(NamedTuple):
    seed: int
    method: str
    lr: float | None


class Score(NamedTuple):
    accuracy: float
    seconds: float  # from the loaded model to the last step


class Side(NamedTuple):
    seconds: float
    at_once: float
    scores: dict[Run, Score]
    peak_bytes: int  # of its largest process

    @property
    def running(self) -> float:
        """Its seconds without imports, building, loading, reporting and idle cores."""
        done = {(run.method, run.lr, score) for run, score in self.scores.items()}  # a copy has its original's score
        return sum(score.seconds for *_, score in done) / self.at_once


def finish(command: list[str], **environment: str) -> tuple[dict[str, float], int]:
    """When it printed each line, and the peak bytes of its largest process."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=os.environ | environment, text=True, **output) as process:
        lines = {line: time.perf_counter() for line in process.stdout}
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{''.join(lines)}\n{shlex.join(command)} failed.")
    return lines, 1024 * usage.ru_maxrss


def recipe(model: Model, length: int, runs: list[Run], asked: argparse.Namespace) -> str:
    def table(title: str, **keys: Any) -> str:
        return f"{title}\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value)

    data, dataset = asked.data, model.dataset
    options = {"tent": SETTINGS[dataset], "sar": SAR}
    options["eata"] = SETTINGS[dataset] | {"clean_images": f"{data}/clean/{dataset}"}
    stream = {"protocol": "online", "order": "m_shuffled", "domains": [DOMAIN], "length": length}
    weights = model.weights and f"{data}/{model.weights}"
    tables = [
        table("", seeds=sorted({run.seed for run in runs})),
        table("[run]", model=model.ours, weights=weights, batch_size=model.batch_size, device=asked.device),
        table("[[benchmarks]]", dataset=dataset, source=f"{data}/{FOLDERS[dataset]}", seed=asked.stream, **stream),
    ]
    for method, lr in dict.fromkeys((run.method, run.lr) for run in runs):
        tables.append(table("[[methods]]", method=method, lr=lr, **options.get(method, {})))
    return "\n".join(tables)


def one_run(out: Path) -> list[str]:
    """The recipe's only run as a command, since a sweep would add a process of its own to the memory."""
    asked = tomllib.loads((out / "recipe.toml").read_text(encoding="utf-8"))
    (benchmark,), (seed,), (method,) = out.glob("benchmarks/[!.]*"), asked["seeds"], asked["methods"]
    flags = {"out": out / "runs/one/run", "seed": seed, "method": method.pop("method"), **asked["run"]}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    return [ADAPTERS, "run", str(benchmark), *words, *(f"--set={key}={json.dumps(v)}" for key, v in method.items())]


def ours(model: Model, length: int, runs: list[Run], asked: argparse.Namespace, out: Path) -> Side:
    (out / "recipe.toml").write_text(recipe(model, length, runs, asked), encoding="utf-8")
    started = time.perf_counter()
    sweep = [ADAPTERS, "sweep", str(out / "recipe.toml"), "--out", str(out), *asked.flags]
    if asked.one_run:
        finish([*sweep, "--build-only"])
        _, peak = finish(one_run(out))
    else:
        _, peak = finish(sweep)
        finish([ADAPTERS, "report", str(out)])
    seconds = time.perf_counter() - started
    results = [Result.read(path) for path in out.glob(f"runs/*/*/{RESULT}")]
    scores = {Run(r.run.seed, r.method, r.options.get("lr")): Score(r.online_acc, r.seconds) for r in results}
    return Side(seconds, cores() / results[0].environment["threads"], scores, peak)


def theirs(model: Model, length: int, runs: list[Run], asked: argparse.Namespace, out: Path) -> Side:
    def one(run: Run) -> tuple[Score, int]:
        settings = {
            "DATA_DIR": asked.data,
            "SAVE_DIR": tempfile.mkdtemp(dir=out),
            "RNG_SEED": run.seed,
            "MODEL.ARCH": model.theirs,
            "MODEL.CKPT_PATH": asked.data / (model.weights or ""),
            "CORRUPTION.TYPE": [DOMAIN],
            "CORRUPTION.NUM_EX": length if length < images_of(model, asked.data) else -1,  # or it shuffles twice
            "OPTIM.LR": run.lr or 0.0,
            "TEST.BATCH_SIZE": model.batch_size,
        }
        if asked.device == "cpu":  # its loaders' processes would only take turns with the model
            settings |= {"TEST.NUM_WORKERS": 0, "SOURCE.NUM_WORKERS": 0}
        words = [str(word) for pair in settings.items() for word in pair]
        lines, peak = finish([*asked.peer, "--cfg", f"cfgs/{model.dataset}/{run.method}.yaml", *words], **environment)
        loaded, ended = (next(line for line in lines if text in line) for text in ("#Trainable", "mean error"))
        return Score(100 - float(re.findall(r"([\d.]+)%", ended)[0]), lines[ended] - lines[loaded]), peak

    environment = {"OMP_NUM_THREADS": str(max(1, cores() // asked.peer_jobs))}
    if asked.device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    started = time.perf_counter()
    with ThreadPoolExecutor(asked.peer_jobs) as pool:
        scores, peaks = zip(*pool.map(one, runs), strict=True)
    return Side(time.perf_counter() - started, asked.peer_jobs, dict(zip(runs, scores, strict=True)), max(peaks))


def images_of(model: Model, data: Path) -> int:
    return 10_000 if model.dataset == "cifar10_c" else len(list(data.glob(f"ImageNet-C/{DOMAIN}/5/*/*")))


def cores() -> int:
    return int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))


def compare(text: str, asked: argparse.Namespace) -> None:
    name, _, batches = text.partition(":")
    model = MODELS[name]._replace(batch_size=asked.batch_size or MODELS[name].batch_size)
    length = int(batches) * model.batch_size if batches else images_of(model, asked.data)
    cells = [("source", None), *product(("tent", "eata", "sar"), RATES)]
    runs = [Run(seed, *cell) for seed in asked.seeds for cell in cells]
    if asked.one_run:
        runs = [Run(asked.seeds[0], "tent", RATES[0])]
    with tempfile.TemporaryDirectory() as scratch:
        sides = {"ours": ours(model, length, runs, asked, Path(scratch))}
        if asked.peer:
            sides["peer"] = theirs(model, length, runs, asked, Path(scratch))

    heading(f"{name}, {length:,} images", *(f"{unit}, {side}" for side in sides for unit in ("Accuracy", "Seconds")))
    for run in runs:
        row(" ".join(map(str, filter(None, run))), *(cell for side in sides.values() for cell in side.scores[run]))
    heading(name, "Seconds", "Runs at once", "Start-up and all else outside the runs, %", "Largest process, GB")
    for label, side in sides.items():
        row(label, side.seconds, side.at_once, 100 * (1 - side.running / side.seconds), side.peak_bytes / 1e9)
    if asked.peer:
        we, peer = sides.values()
        gap = max(abs(we.scores[run].accuracy - peer.scores[run].accuracy) for run in runs)
        print(
            f"\n{name}: {peer.seconds / we.seconds:.2f} times as fast, and {peer.running / we.running:.2f} within the "
            f"runs. Accuracies differ by up to {gap:.2f}."
        )
        if asked.one_run:
            print(f"It takes {we.peak_bytes / peer.peak_bytes:.0%} of the peer's memory.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data", type=lambda text: Path(text).resolve())
    add("models", nargs="*", default=list(MODELS)[:3], metavar="MODEL[:BATCHES]", help=", ".join(MODELS))
    add("--peer", type=shlex.split, help="The command that starts its test_time.py. The settings are added.")
    add("--peer-jobs", type=int, default=1, help="Its runs at once, which share the cores.")
    add("--flags", type=shlex.split, default=[], help="For `adapters sweep`, as in --flags='--jobs 1'.")
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--batch-size", type=int, help="By default the peer's.")
    add("--seeds", type=int, nargs="+", default=SEEDS)
    add("--stream", type=int, metavar="SEED", help="Give all seeds this stream, which the peer cannot do.")
    add("--one-run", action="store_true", help="Do only one TENT run, as in `--one-run resnet50:3`.")
    asked = parser.parse_intermixed_args()
    if asked.stream and asked.peer:
        parser.error("The peer shuffles its stream with each run's seed. Leave out --stream or --peer.")
    for text in asked.models:
        compare(text, asked)


if __name__ == "__main__":
    main()
