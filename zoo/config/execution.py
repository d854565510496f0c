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

    # Globs over the stored names of the parameters to train, in any mode. An empty list freezes the stage.
    accumulate: list[str] | None = None
    # False keeps the weights on the device, and out of the store.
    remote_buffer_fwd: bool | None = None
    # False keeps the gradients on the device.
    remote_buffer_bwd: bool | None = None
    # False keeps the optimizer state on the device.
    remote_buffer_optim: bool | None = None


@record
class Execution:
    name: Literal["default", "phased", "pipeline"] = "default"
    # Rows in a forward pass.
    micro_batch_size: Count | None = None
    # Tokens in a forward pass, unless its rows are set. None means as many as are fast and fit.
    micro_batch_tokens: Count | None = None
    # Keep only each stage's input, and run the stage again for its gradients. Phased execution always does.
    recompute: bool = False
    # Slices of the word table, for its lookup, its projection and its update.
    vocab_steps: Count = 1
    # Where phased execution keeps what is off the device: the host's memory, pinned under CUDA, or a disk.
    store: Literal["memory", "disk"] = "memory"
    # Where `store=disk` keeps its scratch files. None means on the disk of `out`.
    store_dir: str | None = None
    # Whether the next stage is fetched, and finished ones are written back, while the device computes.
    overlap: bool = True
    # Changes to the phase table, by `embeddings`, `blocks`, `head`, or one block as in `block3`.
    layers: dict[str, Layer] = field(default_factory=dict)
    # Replicas, which share out a step's micro-batches.
    data_parallel: Count = 1
    # Whether the replicas divide weights, gradients and optimizer state by rows, and gather a stage as it runs.
    shard: bool = False
    # Tensors with fewer values stay whole. So does a word table that is sliced or split.
    shard_threshold: Steps = 0
    # Whether tensor-parallel ranks divide the activations that are kept between stages.
    shard_activations: bool = False
    # Ranks that split attention heads, feed-forward layers and the vocabulary. It must divide the key heads.
    tensor_parallel: Count = 1
    # Ranks that each hold a run of blocks. `execution=pipeline` sets 2.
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
