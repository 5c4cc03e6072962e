"""Models that are spread over processes, each of which caches its own heads or layers."""

from typing import Any

import torch

from .stamp import modules_of


def mesh_axes(model: Any) -> list[tuple[Any, int]]:
    """The axes of the device mesh along which processes work on the same prompt."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return []
    weights = (x for module in modules_of(model) for x in module._parameters.values())
    meshes = (x.device_mesh for x in weights if hasattr(x, "device_mesh"))
    mesh = getattr(model, "_device_mesh", None) or max(meshes, key=lambda x: x.ndim, default=None)
    if mesh is None:
        return []
    names = mesh.mesh_dim_names or [""] * mesh.ndim
    # Data parallelism goes by "dp", "fsdp" and the like, and gives each process a whole cache.
    return [(mesh, i) for i, name in enumerate(names) if "dp" not in name and mesh.size(i) > 1]


def shard_of(model: Any) -> str | None:
    places = [f"{mesh.get_local_rank(i) + 1} of {mesh.size(i)}" for mesh, i in mesh_axes(model)]
    return ", ".join(places) or None


def all_have(model: Any, tokens: int) -> bool:
    """Processes that went on from different positions would wait for each other for ever."""
    axes = mesh_axes(model)
    if not axes:
        return True
    extremes = torch.tensor([tokens, -tokens], device=model.device)
    for mesh, i in axes:
        torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX, mesh.get_group(i))
    return not extremes.sum()
