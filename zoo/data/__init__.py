"""From files to token ids and batches. Nothing here imports torch."""

from zoo.data.chat import Chat, Message
from zoo.data.columns import Columns
from zoo.data.cutting import pieces, windows
from zoo.data.dataset import Dataset
from zoo.data.prompt import Prompt
from zoo.data.readers import DataFile, format_of, read_tables
from zoo.data.table import Example, Table, by_row
from zoo.data.tokenizer import Tokenizer

__all__ = [
    "Chat",
    "Columns",
    "DataFile",
    "Dataset",
    "Example",
    "Message",
    "Prompt",
    "Table",
    "Tokenizer",
    "by_row",
    "format_of",
    "pieces",
    "read_tables",
    "windows",
]
