"""The parts that families, heads, backends, kernels and optimizers are made of.

Shapes: T tokens of a micro-batch, H hidden size, V vocabulary size, N query heads, G key and value heads, D head
size, B rows of a rectangle, Q its queries, K its keys.
"""

from zoo.nn.attention import Attention
from zoo.nn.backend import Backend
from zoo.nn.blocks import PostNormBlock, PreNormBlock
from zoo.nn.dropout import Dropout, drop
from zoo.nn.kernels import AttentionKernel, AttentionOptions, Rectangle, on_rectangles
from zoo.nn.layers import ACTIVATIONS, Embedding, FeedForward, chain
from zoo.nn.linear import Linear, Products
from zoo.nn.model import Model, Stage
from zoo.nn.norms import LayerNorm, RMSNorm
from zoo.nn.optimizer import Optimizer, Update, squared_norm
from zoo.nn.packed import Packed
from zoo.nn.plain import plain_attention
from zoo.nn.rotary import Rotary
from zoo.nn.task import Batch, Confusion, Outcome, Rows, Task, TaskSetup
from zoo.nn.vocabulary import VocabularyReadout

__all__ = [
    "ACTIVATIONS",
    "Attention",
    "AttentionKernel",
    "AttentionOptions",
    "Backend",
    "Batch",
    "Confusion",
    "Dropout",
    "Embedding",
    "FeedForward",
    "LayerNorm",
    "Linear",
    "Model",
    "Optimizer",
    "Outcome",
    "Packed",
    "PostNormBlock",
    "PreNormBlock",
    "Products",
    "RMSNorm",
    "Rectangle",
    "Rotary",
    "Rows",
    "Stage",
    "Task",
    "TaskSetup",
    "Update",
    "VocabularyReadout",
    "chain",
    "drop",
    "on_rectangles",
    "plain_attention",
    "squared_norm",
]
