"""In a caller's process: the same answers whatever its modes and threads, and all left as it was."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

import pandas as pd
import pytest
import torch
from torch import nn

import adapters
from adapters import METHODS
from adapters.core import process
from adapters.results.record import STEPS
from adapters.results.spec import RunSpec
from adapters.runs import machine
from adapters.runs.speed import decoded
from adapters.studies import workers
from adapters.studies.jobs import Job, Stage
from tests.adapters.mortal import METHOD
from tests.adapters.test_methods import create, model_for, outputs, usual_options
from tests.adapters.tiny import MODEL, batches, same_state
from tests.stored import states

pytestmark = pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")
STREAM, SOURCE = batches(2), [(images, torch.arange(16) % 10) for images in batches(2, seed=2)]
backends = torch.backends


@contextmanager
def switched(*steps):
    """Each step sets a switch. All go back afterwards."""
    found = {name: switch.read() for name, switch in process._SWITCHES.items()}
    try:
        for step in steps:
            exec(step)
        yield
    finally:
        process._give_back(found)


@contextmanager
def every_mode():
    ways = ["torch.set_default_dtype(torch.float64)", "torch.set_float32_matmul_precision('medium')"]
    with switched(*ways), torch.inference_mode(), torch.autocast("cpu", torch.bfloat16), torch.device("meta"):
        yield


def life(method, block, model=None, **options):
    model, stream = model or states.model(), STREAM[:, :2] if method == "memo" else STREAM
    with block:
        adapter = adapters.create(method, model, **usual_options(method) | options)
        adapter.calibrate(SOURCE)
        logits = [adapter.predict(stream[0]), adapter(stream[0])]
        adapter.load_state_dict(adapter.state_dict())
        with adapter.statistics_of(stream[0]):
            logits.append(adapter.predict(stream[1]))
        return {"logits": torch.cat([*logits, adapter(stream[1])]), **adapter.state_dict()}


@pytest.mark.parametrize("method", METHODS)
def test_the_callers_modes_change_nothing_and_its_generators_are_not_touched(method, monkeypatch):
    models = [model_for(method, states.model) for _ in range(2)]
    monkeypatch.setattr(process.Draws, "rewind", lambda _: pytest.fail("another thread may be drawing"))
    before = process.Draws()
    assert same_state(life(method, every_mode(), models[0]), life(method, nullcontext(), models[1]))
    assert not before.have_moved()


@pytest.mark.parametrize("enabled", [True, False])
def test_the_callers_autocast_keeps_no_stale_weights(enabled):
    inside, outside = torch.autocast("cpu", torch.bfloat16, enabled), nullcontext()
    assert same_state(*(life("cotta", block, precision="bf16") for block in (inside, outside)))


def test_a_model_made_under_inference_mode_learns():
    with torch.inference_mode():
        model = states.model()
    assert same_state(life("cotta", torch.inference_mode(), model), life("cotta", nullcontext()))


NEW = pytest.mark.skipif(not hasattr(backends, "fp32_precision"), reason="these switches came with PyTorch 2.9")


@pytest.mark.parametrize(
    "steps",
    [
        [],
        ["torch.set_float32_matmul_precision('medium')"],
        ["backends.cuda.matmul.allow_tf32 = True", "backends.cudnn.benchmark = True"],
        pytest.param(["backends.cuda.matmul.fp32_precision = 'tf32'"], marks=NEW),
        pytest.param(["backends.cudnn.conv.fp32_precision = 'ieee'"], marks=NEW),
        pytest.param(["backends.cudnn.allow_tf32 = False", "backends.cudnn.conv.fp32_precision = 'tf32'"], marks=NEW),
        pytest.param(["backends.mkldnn.conv.fp32_precision = 'bf16'"], marks=NEW),
    ],
    ids=" ".join,
)
def test_fp32_is_exact_and_the_callers_switches_come_back(steps):
    def read():
        return {name: switch.read() for name, switch in process._SWITCHES.items()}

    with switched(*steps):
        before, first, second = read(), *(process.exact_fp32(torch.device("cuda")) for _ in range(2))
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)  # as two threads may
        assert not {"tf32", "bf16", "high", "medium"} & set(read().values())
        assert not read()["cudnn.allow_tf32"]
        second.__exit__(None, None, None)
        assert read() == before


class Pause(nn.Module):
    """In the middle of a pass, another thread tries to take its turn."""

    def forward(self, features):
        with ThreadPoolExecutor(1) as other:
            assert not other.submit(process.TURN.acquire, blocking=False).result()
        return features


def test_threads_take_turns():
    model, stream = states.model(), batches(6)
    model[1].append(Pause())
    # They share a model, which a pass rewires.
    norm, pan, tent = create("norm", model=model), create("pan", model=model), create("tent", model=states.model())
    tent.model[1].append(Pause())
    norm(stream[0]), pan(stream[0])

    def deployed(images):
        with norm.statistics_of(1 - images):
            return norm.predict(images)

    calls = [partial(call, images) for images in stream for call in (norm.predict, pan.predict, deployed)]
    with ThreadPoolExecutor(3) as threads:
        together = torch.cat(list(threads.map(lambda call: call(), calls)))
        list(threads.map(tent, [stream[0]] * 6))
    assert torch.equal(together, torch.cat([call() for call in calls]))
    outputs(alone := create("tent", model=states.model()), [stream[0]] * 6)
    assert same_state(tent.state_dict(), alone.state_dict())


def test_a_run_leaves_the_process_as_it_was(run, tmp_path, monkeypatch):
    (tmp_path / "loud.py").write_text(
        "import random, numpy, torch\nfrom tests.adapters.tiny import tiny_model\n"
        "random.seed(1), numpy.random.seed(1), torch.manual_seed(1), torch.set_float32_matmul_precision('medium')\n"
    )
    settings = {"model": f"{tmp_path / 'loud.py'}:tiny_model", "domains": ["contrast"], "eval_points": 1}
    monkeypatch.setattr(machine.ctypes, "CDLL", lambda _: pytest.fail("the allocator was touched"))
    monkeypatch.setattr(torch.compiler, "reset", lambda: pytest.fail("the compiler was reset"))
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    before = process.Draws()
    expected = run(**settings, compile=True, out=tmp_path / "r")
    assert not before.have_moved()
    assert (torch.get_float32_matmul_precision(), decoded._pools) == ("highest", {})
    assert pd.read_parquet(tmp_path / "r" / STEPS).peak_bytes.isna().all()
    with every_mode():
        assert run(**settings).domains == expected.domains


def test_a_worker_tunes_its_process(run, as_a_worker, monkeypatch):
    tunings = []
    monkeypatch.setattr(machine, "keep_freed_memory", lambda keep=True: tunings.append(keep))
    run(method="source", domains=["contrast"], eval_points=1)
    assert (tunings, len(decoded._pools)) == ([True, False, True], 2)  # it keeps none in the first step


def test_compiling_uses_up_none_of_the_callers_recompilations(monkeypatch):
    compile, graphs = torch.compile, []
    backend = {"backend": lambda graph, _: graphs.append(graph) or graph, "dynamic": False}
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, **backend))
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=1):
        create("source", model=Linear(), compile=True)(STREAM[0])
        compile(Linear(), **backend)(STREAM[0, :3])
    assert len(graphs) == 2


class Linear(nn.Linear):
    def __init__(self):
        super().__init__(3, 10)

    def forward(self, images):
        return images.mean((2, 3)) @ self.weight.T


def test_an_interrupted_sweep_ends_its_own_workers_alone(benchmark, tmp_path, monkeypatch):
    started = []

    def interrupt(*_, **__):
        started.extend(child for child in multiprocessing.active_children() if child is not callers)
        raise KeyboardInterrupt

    monkeypatch.setattr(workers, "wait", interrupt)
    (tmp_path / "hang").touch()
    mortal = {"method": METHOD, "folder": str(tmp_path), "batch_size": 16, "device": "cpu"}
    job = Job("r", Stage("b", "b", None), RunSpec.parse(benchmark=str(benchmark.path), model=MODEL, **mortal))
    ours, theirs = multiprocessing.Pipe()
    (callers := multiprocessing.get_context("spawn").Process(target=theirs.recv)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            next(workers.run_locally([job], workers.Site(tmp_path)))
        (worker,) = started
        assert multiprocessing.connection.wait([worker.sentinel], 300)
        ours.send("end")
        callers.join()
        assert callers.exitcode == 0  # no signal ended it
    finally:
        callers.kill()
