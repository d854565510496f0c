"""What a plugin's entry module imports: the hook marker and the records. Light, and free of torch and numpy."""

from zoo.config.data import DataConfig, Split
from zoo.config.entries import AttentionConfig, BackendConfig, Command, Recipe
from zoo.config.format import Format
from zoo.config.head import HeadConfig
from zoo.config.initializer import INITIALIZERS, Initializer
from zoo.config.model import Activation, ModelConfig, Output, Pooling, architectures
from zoo.config.optimizer import CompoundSchedule, OptimizerConfig, ScheduleConfig
from zoo.config.record import Count, NonNegative, Positive, Rate, Share, Steps, record
from zoo.errors import ZooError, listed, quoted, suggest
from zoo.hookspecs import API_VERSION, Register, hookimpl

__all__ = [
    "API_VERSION",
    "INITIALIZERS",
    "Activation",
    "AttentionConfig",
    "BackendConfig",
    "Command",
    "CompoundSchedule",
    "Count",
    "DataConfig",
    "Format",
    "HeadConfig",
    "Initializer",
    "ModelConfig",
    "NonNegative",
    "OptimizerConfig",
    "Output",
    "Pooling",
    "Positive",
    "Rate",
    "Recipe",
    "Register",
    "ScheduleConfig",
    "Share",
    "Split",
    "Steps",
    "ZooError",
    "architectures",
    "hookimpl",
    "listed",
    "quoted",
    "record",
    "suggest",
]
