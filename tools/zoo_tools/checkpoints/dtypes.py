"""`--dtype`."""

from dataclasses import replace

from zoo.checkpoint import Checkpoint, cast, mx8
from zoo.errors import ZooError, suggest

_FLOATS = {"32": "float32", "16": "float16"}
SPELLINGS = {f"{start}{bits}": name for bits, name in _FLOATS.items() for start in ("fp", "f")} | {"bf16": "bfloat16"}


def with_dtype(checkpoint: Checkpoint, dtype: str) -> Checkpoint:
    """Floating-point tensors in that type. mx8 takes the matrices, and leaves the rest as they are."""
    if dtype not in (*SPELLINGS.values(), *mx8.FORMATS):
        raise ZooError(
            f"--dtype {dtype} is not for this format. {suggest(dtype, ['fp32', 'fp16', 'bf16', *mx8.FORMATS])}"
        )
    if checkpoint.config.get("quantization_config"):
        raise ZooError("The source is quantised (quantization_config), and a cast would break it. Leave --dtype out.")
    config = dict(checkpoint.config)
    if "model_type" in config:
        stored = "float32" if dtype in mx8.FORMATS else dtype
        config |= {key: stored for key in ("dtype", "torch_dtype") if key == "dtype" or key in config}
    if dtype not in mx8.FORMATS:
        # Looked up by the tensor, so that tied names still share one.
        casts = {tensor: cast(tensor, dtype, name) for name, tensor in checkpoint.tensors.items()}
        return replace(checkpoint, config=config, tensors={name: casts[t] for name, t in checkpoint.tensors.items()})
    if "model_type" not in config:
        raise ZooError(f"--dtype {dtype} is for a full model with its config.json. Choose another type.")
    keys = checkpoint.architecture.keys if checkpoint.architecture else None
    matrices = [name for name, t in checkpoint.tensors.items() if t.is_float and len(t.shape) == 2 and t.size]
    chosen = {name: (dtype, 0 if keys and keys.is_transposed(name) else -1) for name in matrices}
    return mx8.compress(replace(checkpoint, config=config), chosen)
