"""Joining a distributed JAX job, in which several processes run the same command.

``jobs.run`` calls ``join_processes`` before it reads the cohort.
"""

import os
from types import SimpleNamespace

import jax

from bayesstack.errors import InputError


def _is_alone_on_its_host() -> bool:
    """Return whether Open MPI or Slurm started no other process of the job on this host."""
    if (local_processes := os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE")) is not None:
        return local_processes == "1"
    hosts = os.environ.get("SLURM_STEP_NUM_NODES")
    return hosts is not None and hosts == os.environ.get("SLURM_NTASKS")


def _join_cluster() -> None:
    """Join the job that JAX detects from the environment, as ``--distributed`` asks."""
    visible = {k: v for k, v in jax.config.values.items() if k.endswith("_visible_devices")}
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster ({error}). Give --coordinator."
        ) from error
    # JAX assumes one process for each GPU, and hides the host's other GPUs from this one. A process
    # that is alone on its host gets them back.
    if _is_alone_on_its_host() and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        for name, devices in visible.items():
            jax.config.update(name, devices)


def join_processes(options: SimpleNamespace) -> None:
    """Join a multi-process job, if ``--distributed`` or ``--coordinator`` asks for one."""
    manual = (options.coordinator, options.processes, options.process_id)
    is_manual = any(part is not None for part in manual)
    if not (is_manual or options.distributed):
        return
    # JAX's preemption service would catch SIGTERM and keep the process running. Finished stages are
    # saved already, so the process may as well stop at once.
    jax.config.update("jax_enable_preemption_service", False)
    if not is_manual:
        _join_cluster()
    elif None in manual or not 0 <= options.process_id < options.processes:
        raise InputError("Give --coordinator, --processes and a --process-id below it, together.")
    else:
        jax.distributed.initialize(
            *manual,
            coordinator_bind_address=options.coordinator,
            cluster_detection_method="deactivate",
        )
