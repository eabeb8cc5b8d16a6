"""Running a sweep's jobs on a Ray cluster."""

import logging
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from adapters.errors import AdaptersError, first_line, require
from adapters.runs.speed.owner import claim_process
from adapters.studies.jobs import Job
from adapters.studies.workers import Outcome, Site, run_job

RETRIES = 5


def run_on_ray(jobs: Sequence[Job], site: Site, address: str) -> Iterator[Outcome]:
    """A run whose node is lost starts again elsewhere from its checkpoint, so all nodes must see the same files."""
    if named := next((job.spec.device for job in jobs if ":" in job.spec.device and job.spec.device != "cuda:0"), None):
        raise AdaptersError(f"Ray chooses each run's GPU, so it cannot use {named}. Pass --set device=cuda.")
    ray = require("ray", "ray")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise AdaptersError(f"Cannot reach Ray at {address}. {first_line(error)}") from None
    try:
        jobs = _with_devices(ray, jobs)
        shares = {device: _share(ray, device, site.per_device) for device in {job.spec.device for job in jobs}}
        # A process for each run: after some errors, such as CUDA's, nothing in one works again.
        remote = ray.remote(max_retries=RETRIES, max_calls=1)(_run_on_node)
        pending = {remote.options(**shares[job.spec.device]).remote(job, site): job for job in jobs}
        while pending:
            (ready,), _ = ray.wait(list(pending))
            job = pending.pop(ready)
            try:
                yield ray.get(ready)
            except ray.exceptions.RayError as error:
                yield Outcome(job.name, "failed", first_line(error))
    finally:
        ray.shutdown()


def _with_devices(ray: Any, jobs: Sequence[Job]) -> Sequence[Job]:
    """`auto` is settled here, so that a run uses what is reserved for it, whichever node it gets."""
    if all(job.spec.device != "auto" for job in jobs):
        return jobs
    device = "cuda" if ray.cluster_resources().get("GPU") or _can_add_gpus(ray) else "cpu"
    if device == "cpu":
        print("The cluster has no GPU, so CPUs are used. If it adds GPUs, pass --set device=cuda.", file=sys.stderr)
    return [job.on(device) if job.spec.device == "auto" else job for job in jobs]


def _can_add_gpus(ray: Any) -> bool:
    """Ray has no public way to ask, and only a recent autoscaler tells."""
    try:
        return bool((ray._private.state.state.get_max_resources_from_cluster_config() or {}).get("GPU"))
    except (AttributeError, TypeError, ray.exceptions.RaySystemError):
        return False


def _share(ray: Any, device: str, per_device: int) -> dict[str, float]:
    """What a run reserves, so that no GPU, or on CPUs no node, has more than `per_device` at once."""
    if device != "cpu":
        return {"num_cpus": 1, "num_gpus": 1 / per_device}
    if not ray.cluster_resources().get("CPU"):
        ray.get(ray.remote(num_cpus=1)(lambda: None).remote())  # has an autoscaler add the first node
    cores = max([1, *(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])])
    return {"num_cpus": math.ceil(cores / per_device)}


def _run_on_node(job: Job, site: Site) -> Outcome:
    if not site.out.is_dir():
        return Outcome(job.name, "failed", f"Its node cannot see {site.out}. Put --out on a shared file system.")
    claim_process()
    return run_job(job, site)
