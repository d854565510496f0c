"""Changes of floating-point type."""

import numpy as np

from zoo.checkpoint.lazy import LazyTensor, dtype_of
from zoo.errors import ZooError


def cast(tensor: LazyTensor, dtype: str, name: str) -> LazyTensor:
    """Rounds to nearest, ties to even. Reading refuses a finite value that would become infinite."""
    target = dtype_of(dtype)
    if not tensor.is_float or tensor.dtype == target:
        return tensor
    signed, unsigned = f"i{target.itemsize}", f"u{target.itemsize}"
    above, below = np.array([np.inf, -np.inf], target).view(unsigned)

    def convert(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            result = values.astype(target)
        # As integers, infinities and NaNs are the largest of their sign. That test is many times faster than isinf.
        suspect = result.view(signed).max(initial=0) >= above or result.view(unsigned).max(initial=0) >= below
        if suspect and (lost := values[np.isinf(result) & np.isfinite(values)]).size:
            raise ZooError(f"{name} holds {float(lost[0]):g}, which overflows {dtype}. Choose a wider --dtype.")
        return result

    return tensor.map(convert, target)
