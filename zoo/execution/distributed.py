"""Groups on torch's device meshes. Imported only by jobs with several ranks, because DTensor is slow to import."""

import atexit
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Shard

from zoo.config.execution import RENDEZVOUS_VARIABLE, Execution
from zoo.execution.ranks import ALONE, Group, Ranks, T
from zoo.nn import Backend


@dataclass(frozen=True)
class MeshGroup(Group):
    mesh: DeviceMesh = field(kw_only=True)

    @classmethod
    def of(cls, mesh: DeviceMesh) -> Self | Group:
        return cls(mesh.size(), mesh.get_local_rank(), mesh=mesh) if mesh.size() > 1 else ALONE

    def gather(self, own: Tensor, shape: Sequence[int]) -> Tensor:
        stride = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        shards = DTensor.from_local(own, self.mesh, [Shard(0)], shape=torch.Size(shape), stride=stride)
        return shards.full_tensor()

    def sum_(self, tensor: Tensor) -> Tensor:
        dist.all_reduce(tensor, group=self.mesh.get_group())
        return tensor

    def own_sum(self, whole: Tensor) -> Tensor:
        return DTensor.from_local(whole, self.mesh, [Partial()]).redistribute(placements=[Shard(0)]).to_local()

    def broadcast_(self, tensor: Tensor, source: int) -> Tensor:
        dist.broadcast(tensor, group=self.mesh.get_group(), group_src=source)
        return tensor

    def exchange(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.mesh.get_group())
        return values


def join(execution: Execution, backend: Backend) -> Ranks:
    """Meet the other ranks, which zoo or torchrun has started. Neighbouring ranks share their tensors."""
    if not dist.is_initialized():
        method = os.environ.get(RENDEZVOUS_VARIABLE, "env://")
        dist.init_process_group(backend.collectives, method, rank=int(os.environ["RANK"]), world_size=execution.ranks)
        atexit.register(dist.destroy_process_group)
    kind, names = backend.device.type, ("pipeline", "data", "tensor")
    mesh = init_device_mesh(
        kind, (execution.stages, execution.data_parallel, execution.tensor_parallel), mesh_dim_names=names
    )
    ends = None
    if execution.stages > 1:
        ends, _ = dist.new_subgroups_by_enumeration(mesh.mesh[[0, -1]].flatten(1).T.tolist())
    world = MeshGroup.of(init_device_mesh(kind, (execution.ranks,)))
    pipeline, data, tensor = (MeshGroup.of(mesh[name]) for name in names)
    return Ranks(world, pipeline, data, tensor, MeshGroup.of(DeviceMesh.from_group(ends, kind)) if ends else ALONE)
