"""A sweep that is given again after its source has changed, or gone."""

import numpy as np

from adapters.results.result import Result
from adapters.studies import sweep as sweeps
from adapters.studies.workers import Site
from tests.adapters.studies.sweeps import jobs_of, result_of
from tests.samples import arrays


def test_results_on_the_old_benchmark_are_kept_but_set_aside(recipe, tmp_path, in_process):
    def sweep(methods):
        return [outcome.status for outcome in sweeps.sweep(jobs_of(recipe(f"method = {methods}")), Site(out))]

    out = tmp_path / "out"
    sweep(["source", "norm"])
    old = [result_of(out, method) for method in ("norm", "source")]
    images, labels = arrays()
    np.savez(tmp_path / "source.npz", images=images, labels=9 - labels)
    assert sweep(["source"]) == ["done"]
    assert [Result.read(path) for path in sorted(out.rglob("superseded-*.json"))] == old
    assert len(list(out.rglob("result.json"))) == 1
    assert result_of(out, "source").benchmark.content != old[0].benchmark.content
    (tmp_path / "source.npz").unlink()
    assert sweep(["source", "norm"]) == ["skipped", "done"]
