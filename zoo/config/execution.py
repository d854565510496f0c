"""The `execution` group: where a run fits and how fast it goes, never what it learns."""

import os
from dataclasses import field
from typing import Literal

from zoo.config.record import Count, Steps, record

# Tells the ranks that zoo starts where to meet.
RENDEZVOUS_VARIABLE = "ZOO_RENDEZVOUS"


def is_follower() -> bool:
    """Whether this process is one of several ranks, and not the first."""
    return os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ


@record
class Layer:
    """Changes to one entry of the phase table. None keeps what was derived."""

    # Globs over the stored names of the parameters to train. An empty list freezes the stage.
    accumulate: list[str] | None = None
    # Whether the weights, the gradients and the optimizer state wait in the store, or stay on the device.
    remote_buffer_fwd: bool | None = None
    remote_buffer_bwd: bool | None = None
    remote_buffer_optim: bool | None = None


@record
class Execution:
    name: Literal["default", "phased", "pipeline"] = "default"
    # Rows in a forward pass, or else its tokens: by default as many as are fast and fit.
    micro_batch_size: Count | None = None
    micro_batch_tokens: Count | None = None
    # Keep only each stage's input, and run the stage again for its gradients. Phased execution always does.
    recompute: bool = False
    # Slices of the word table, for its lookup, its projection and its update.
    vocab_steps: Count = 1
    store: Literal["memory", "disk"] = "memory"
    # Where `store=disk` keeps its scratch file. None means beside `out`.
    store_dir: str | None = None
    # Whether the next stage is fetched, and finished ones are written back, while the device computes.
    overlap: bool = True
    # By `embeddings`, `blocks`, `head`, or one block as in `block3`.
    layers: dict[str, Layer] = field(default_factory=dict)
    data_parallel: Count = 1
    # Whether the replicas divide weights, gradients and optimizer state among them.
    shard: bool = False
    # Tensors with fewer values stay whole.
    shard_threshold: Steps = 0
    # Whether tensor-parallel ranks divide the activations that are kept between stages.
    shard_activations: bool = False
    tensor_parallel: Count = 1
    stages: Count = 1

    def __post_init__(self) -> None:
        if (self.stages > 1) != (self.name == "pipeline"):
            raise ValueError("execution=pipeline and execution.stages of 2 or more go together")
        if self.name == "pipeline" and (self.tensor_parallel > 1 or self.shard):
            raise ValueError("a pipeline composes with data_parallel, but not with shard or tensor_parallel")
        if self.shard and self.data_parallel == 1:
            raise ValueError("shard divides tensors among replicas. Set execution.data_parallel to 2 or more")
        if self.shard_activations and self.tensor_parallel == 1:
            raise ValueError("shard_activations needs execution.tensor_parallel of 2 or more")
        if self.store == "disk" and self.name != "phased":
            raise ValueError("store=disk needs execution=phased")
        remote = (flag for layer in self.layers.values() for key, flag in vars(layer).items() if key != "accumulate")
        if any(remote) and self.name != "phased":
            raise ValueError("remote buffers need execution=phased")

    @property
    def ranks(self) -> int:
        return self.stages * self.data_parallel * self.tensor_parallel
