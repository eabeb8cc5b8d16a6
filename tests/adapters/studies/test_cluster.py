"""Sweeps on a real Ray cluster."""

import subprocess

import pytest

from adapters.studies import cluster as on_ray
from adapters.studies.workers import Site
from tests.adapters.mortal import METHOD
from tests.adapters.studies.sweeps import jobs_of, result_of, wait_until_gone
from tests.samples import command_line


@pytest.fixture
def cluster(monkeypatch):
    """A head that takes no work, on loopback."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray's switch for loopback only
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with usage statistics off, that process asks cloud metadata services where it is running.
    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_timeout_ms": 60_000}
    cluster = Cluster()
    cluster.add_node(num_cpus=0, node_ip_address="127.0.0.1", no_monitor=True, _system_config=checks)
    yield cluster
    cluster.shutdown()


def test_on_ray_a_run_whose_node_is_lost_goes_on_elsewhere(cluster, recipe, run, tmp_path):
    path = recipe(f"method = '{METHOD}'\nfolder = '{tmp_path}'\nla = [false, true]\nwarmup = 0")
    doomed = cluster.add_node(node_ip_address="127.0.0.1")
    (tmp_path / "hang").touch()
    arguments = command_line("adapters", "sweep", path, "--out", tmp_path / "out", "--ray", cluster.address)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as sweep:
        try:
            wait_until_gone(tmp_path / "hang", sweep)
            cluster.add_node(node_ip_address="127.0.0.1")
            cluster.remove_node(doomed, allow_graceful=False)
            assert "2 done, 0 skipped, 0 failed." in sweep.communicate(timeout=300)[0]
        finally:
            sweep.kill()
    assert 52 < len((tmp_path / "steps").read_text()) <= 52 + 3
    assert result_of(tmp_path / "out", "mortal").domains == run(drift=True).domains
    assert result_of(tmp_path / "out", "mortal+la").domains == run(drift=True, la=True).domains


@pytest.fixture
def placed(cluster, recipe, tmp_path, monkeypatch):
    """For each of some runs whose device is auto: the device, what Ray reserved for it, and its process."""

    def describe(job, _):
        import ray

        context = ray.get_runtime_context()
        return job.spec.device, context.get_assigned_resources(), context.get_worker_id()

    monkeypatch.setattr(on_ray, "_run_on_node", describe)
    (job,) = jobs_of(recipe('method = "tent"'), run={"device": "auto"})
    return lambda count, jobs: list(on_ray.run_on_ray([job] * count, Site(tmp_path, jobs), cluster.address))


def test_jobs_limits_the_runs_on_a_node_and_no_process_serves_two(cluster, placed):
    cluster.add_node(num_cpus=2, node_ip_address="127.0.0.1")
    first, second = placed(2, jobs=1)
    assert first[:2] == second[:2] == ("cpu", {"CPU": 2})
    assert first[2] != second[2]


def test_runs_wait_for_the_gpus_that_an_autoscaler_can_add(cluster, placed, monkeypatch):
    import ray

    if not hasattr(ray._private.state.state, "get_max_resources_from_cluster_config"):
        pytest.skip("this Ray's autoscaler does not say what it can add")
    from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

    config = ClusterConfig(node_group_configs=[NodeGroupConfig(name="gpu", resources={"GPU": 1}, max_count=4)])
    names = ray._raylet.GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, ray._raylet.GCS_AUTOSCALER_STATE_NAMESPACE
    key, namespace = (name.encode() for name in names)
    cluster.head_node.get_gcs_client().internal_kv_put(key, config.SerializeToString(), True, namespace)
    wait = ray.wait

    def scale_up_and_wait(pending):
        cluster.add_node(num_cpus=1, num_gpus=1, node_ip_address="127.0.0.1")  # Ray takes our word for the GPU
        return wait(pending)

    monkeypatch.setattr(ray, "wait", scale_up_and_wait)
    assert placed(1, jobs=2)[0][:2] == ("cuda", {"CPU": 1, "GPU": 0.5})
