"""The record of a data source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from zoo.config.head import HeadConfig
from zoo.config.record import Count, Record, record

if TYPE_CHECKING:
    from zoo.config.model import ModelConfig
    from zoo.data import Table

Split = Literal["train", "eval", "input"]


@record
class DataConfig(Record, ABC):
    """A source of tables, and the columns that heads read from them."""

    # The most tokens in an example. None means the saved model's, or else the head's usual length.
    max_length: Count | None = None
    # The column of the text. None goes by the usual names.
    text: str | None = None
    # The column of a pair's second text.
    text_pair: str | None = None
    # The column of the label or other target.
    label: str | None = None

    def check(self, split: Split) -> None:
        """Raise ZooError if a job that needs `split` cannot start. Called before anything is downloaded."""

    def identity(self, split: Split, head: HeadConfig) -> object:
        """A JSON value that differs whenever the split's tables do, under which its examples are kept between runs.

        None if they are not to be kept, or if the user gave no such split.
        """
        return None

    @abstractmethod
    def read(self, split: Split, model: ModelConfig, head: HeadConfig, rows: int | None = None) -> Iterator[Table]:
        """The split as one table, or as a stream of tables of at most `rows`. Nothing if the user gave none."""
