"""Parquet files and Excel workbooks, each through the library of an extra. Cells come out as JSON's would."""

import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from zoo.data import limits
from zoo.data.columns import has_usual_name
from zoo.data.grid import SAMPLE, Cells, named_rows
from zoo.data.table import Row
from zoo.errors import ZooError, listed, suggest

log = logging.getLogger(__name__)

_PARQUET_ROWS = 64
# The column and the row of a cell that has content.
_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')


def parquet_rows(path: Path) -> Iterator[Row]:
    with _library(path, "parquet", "Parquet file"):
        from pyarrow.parquet import ParquetFile

        with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(_PARQUET_ROWS, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                if any(cell is not None for cell in row.values()):
                    yield f"{path}, row {number}", {name.strip(): _as_json(cell) for name, cell in row.items()}


def xlsx_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    """The sheet of that name, or else the only visible one with content, or with a usual column name."""
    with _library(path, "xlsx", "Excel workbook"):
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

        _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            grids = {
                item.name: book.get_sheet_by_name(item.name, load_merged_cells=False).to_python(skip_empty_area=False)
                for item in book.sheets_metadata
                if item.typ == SheetTypeEnum.WorkSheet
                and (item.name == sheet if sheet else item.visible == SheetVisibleEnum.Visible)
            }
            if sheet and not grids:
                raise ZooError(f"{path} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
    names = [name for name, grid in grids.items() if grid]
    if len(names) > 1:
        likely = [name for name in names if any(map(has_usual_name, grids[name][:SAMPLE]))]
        if len(likely) != 1:
            raise ZooError(f"{path} has several sheets. Set data.sheet to one of: {listed(map(repr, names))}.")
        log.warning(f"{path}: of {len(names)} sheets, only {likely[0]!r} is read. data.sheet chooses another.")
        names = likely
    rows = (Cells(n, list(map(_as_text, row))) for name in names for n, row in enumerate(grids[name], 1))
    return named_rows((row for row in rows if row.filled), f"{path}, row ", "")


def _check_size(path: Path) -> None:
    """The library holds a sheet as a full rectangle, so one stray cell far away would end the process."""
    with zipfile.ZipFile(path) as archive:
        if sum(item.file_size for item in archive.infolist()) > limits.WHOLE_FILE:
            raise ZooError(f"{path} unpacks to over {limits.WHOLE_FILE:,} bytes. Save it as CSV.")
        cells = 0
        for name in archive.namelist():
            column, last = b"A", 0
            for cell in _CELL.finditer(archive.read(name)):
                column = cell[1] if (len(cell[1]), cell[1]) > (len(column), column) else column
                last = max(last, int(cell[2]))
            width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(column)))
            if (cells := cells + width * last) > limits.SHEET_CELLS:
                raise ZooError(
                    f"{path} spans over {limits.SHEET_CELLS:,} cells, as far as {column.decode()}{last}. "
                    "Delete stray cells, or save it as CSV."
                )


@contextmanager
def _library(path: Path, extra: str, kind: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise ZooError(f"Reading {path} needs an extra. Run: pip install 'zoo-registry[{extra}]'") from None
    except (ZooError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in Rust is no Exception.
        problem = " ".join(str(error).split())[:200]
        raise ZooError(f"{path} is not a readable {kind} ({problem}). Save it again, with no password.") from None


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, int | float | Decimal | date | time | timedelta) and not isinstance(value, bool):
        return str(value) if value == value else None
    return value


def _as_text(cell: object) -> str:
    """A workbook stores every number as a float."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).replace("\r\n", "\n")
