"""The parts that families, heads, backends, kernels and optimizers are made of.

Shapes: T tokens of a micro-batch, H hidden size, V vocabulary size, N attention heads, D head size,
B rows of a rectangle, Q its queries, K its keys.
"""

from zoo.nn.attention import Attention, AttentionKernel, AttentionOptions, on_rectangles
from zoo.nn.backend import Backend
from zoo.nn.dropout import Dropout, dropout
from zoo.nn.layers import ACTIVATIONS, Embedding, FeedForward, LayerNorm
from zoo.nn.linear import Linear, Products
from zoo.nn.model import Model, Stage
from zoo.nn.optimizer import Optimizer, Update
from zoo.nn.packed import Packed, Rectangle
from zoo.nn.readouts import ScoreReadout, VocabularyReadout
from zoo.nn.task import Batch, Outcome, Task, TaskSetup

__all__ = [
    "ACTIVATIONS",
    "Attention",
    "AttentionKernel",
    "AttentionOptions",
    "Backend",
    "Batch",
    "Dropout",
    "Embedding",
    "FeedForward",
    "LayerNorm",
    "Linear",
    "Model",
    "Optimizer",
    "Outcome",
    "Packed",
    "Products",
    "Rectangle",
    "ScoreReadout",
    "Stage",
    "Task",
    "TaskSetup",
    "Update",
    "VocabularyReadout",
    "dropout",
    "on_rectangles",
]
