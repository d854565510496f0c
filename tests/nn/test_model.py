import pytest
import torch
from torch import nn

from zoo import ZooError
from zoo.nn import Model, Stage


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Buffer(torch.ones(2)), "neither fill nor save"),
        (lambda: torch.arange(2), "neither fill nor save"),
        (lambda: nn.Parameter(torch.ones(())), r"has no dimensions.*shape \[1\]"),
        (lambda: nn.Parameter(torch.ones(2)), r"no first value.*Stage.reset_parameters"),
    ],
)
def test_a_tensor_that_would_get_no_value_is_refused(make, message):
    block = Stage()
    with torch.device("meta"):
        block.gate = make()
    with pytest.raises(ZooError, match=f"blocks.0.gate.*{message}"):
        Model(Stage(), [block], nn.Identity())
