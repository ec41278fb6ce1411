"""Joining a job of several processes."""

import os
from types import SimpleNamespace

import jax

from bayesstack.errors import InputError


def _is_alone_on_its_host() -> bool:
    """Whether Open MPI or Slurm started no other process of the job here."""
    if (local := os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE")) is not None:
        return local == "1"
    hosts = os.environ.get("SLURM_STEP_NUM_NODES")
    return hosts is not None and hosts == os.environ.get("SLURM_NTASKS")


def _join_cluster() -> None:
    visible = {k: v for k, v in jax.config.values.items() if k.endswith("_visible_devices")}
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster ({error}). Give --coordinator."
        ) from error
    # JAX takes it that each GPU has its own process, and hides the others.
    if _is_alone_on_its_host() and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        for name, devices in visible.items():
            jax.config.update(name, devices)


def join_processes(options: SimpleNamespace) -> None:
    """Join a multi-process job, if asked."""
    manual = (options.coordinator, options.processes, options.process_id)
    is_manual = any(part is not None for part in manual)
    if not (is_manual or options.distributed):
        return
    # That service would catch SIGTERM, and go on. Our finished stages are saved already.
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
