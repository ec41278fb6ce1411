"""Limits on memory other than the machine's own, and one seed for the processes of a job."""

import socket

import numpy as np
import psutil
import pytest

import bayesstack as bs
from bayesstack import limits

X, Y = bs.datasets.make_lognormal(100)
SEEDS = """
import sys, jax
jax.distributed.initialize(
    sys.argv[1], 2, int(sys.argv[2]),
    coordinator_bind_address=sys.argv[1], cluster_detection_method="deactivate",
)
from bayesstack.data.values import generator, seed_of
print(seed_of(None), seed_of(None), generator(None).integers(2**31))
"""


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("0::/", "memory.max"),
        ("4:memory:/slurm/job_7", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_a_control_groups_limit_is_found_at_any_depth(tmp_path, line, file):
    contents = {
        "proc/self/cgroup": f"3:cpu:/other\n{line}\n",
        "sys/fs/cgroup/slurm/memory.max": "max\n",
        f"sys/fs/cgroup/{file}": "1000\n",
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(limits._group_limits(tmp_path)) == [1000]


@pytest.mark.parametrize("granted", [{"MEM_PER_NODE": 6}, {"MEM_PER_CPU": 3, "CPUS_ON_NODE": 2}])
def test_slurms_grant_is_the_memory(monkeypatch, granted):
    for name, value in granted.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert limits.memory() == 6 * 2**20


def test_ulimit(monkeypatch):
    used = psutil.Process().memory_info().vms
    monkeypatch.setattr(limits, "_address_space", lambda: used + 2**28)
    assert limits.memory() == pytest.approx(2**28, rel=0.5)
    monkeypatch.setattr(limits, "_address_space", lambda: 2**31)
    with pytest.raises(bs.InputError, match=r"ulimit -v allows 2\.0 GB"):
        limits.check_address_space()


@pytest.mark.slow
def test_processes_share_a_seed_that_is_left_unset(fresh_process):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [
        fresh_process("-c", SEEDS, address, k, wait=False, JAX_PLATFORMS="cpu") for k in range(2)
    ]
    try:
        first, second = (worker.communicate(timeout=120)[0].split()[-3:] for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert first == second
    assert len(np.unique(np.array(first, int))) == 3
