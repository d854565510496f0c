"""From files to token ids and batches. Nothing here imports torch."""

from zoo.data.columns import Columns
from zoo.data.prompt import Prompt
from zoo.data.readers import read_table
from zoo.data.table import Example, Table
from zoo.data.tokenizer import Tokenizer

__all__ = ["Columns", "Example", "Prompt", "Table", "Tokenizer", "read_table"]
