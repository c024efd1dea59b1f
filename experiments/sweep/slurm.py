"""A Slurm task's GPUs. JAX alone would give each task one, and leave the others idle."""

import re
from collections.abc import Mapping


def _tasks_on_node(environment: Mapping[str, str]) -> int:
    """Slurm writes "2(x3),1" for three nodes with two tasks and a fourth with one."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    counts = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    return counts[int(environment["SLURM_NODEID"])]


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Return this task's share of the GPUs that it sees, or None to leave the choice to JAX."""
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    in_step = "SLURM_STEP_TASKS_PER_NODE" in environment
    if not (listed and in_step) or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    seen, tasks = list(range(len(listed.split(",")))), _tasks_on_node(environment)
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    # A task that Slurm has bound to its GPUs sees no others, and numbers its own from 0.
    if "SLURM_GPUS_PER_TASK" in environment or len(seen) < max(on_node, tasks):
        return seen
    return seen[int(environment["SLURM_LOCALID"]) :: tasks]
