"""Parquet, workbooks, folders and patterns, through the source `files`."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.errors import ZooError
from zoo_plugins.data import Files
from zoo_plugins.heads.sequence import Classify

CLEAN = {"text": ["café, NA", "007", "null"], "label": ["1", "0", "1"]}


def tables(name, rows=None, **settings):
    return list(Files(train=name, **settings).read("train", None, Classify(), rows))


def workbook(**sheets):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


def test_a_workbook_with_a_title_notes_and_numbers():
    rows = [["Reviews"], [], [" text", "label"], ["café, NA", 1], [], ["007", 0.0], ["null", "1"]]
    [table] = tables(workbook(notes=[["Made in May"]], reviews=rows))
    assert table.columns == CLEAN
    assert str(table.error(1, "odd")) == "a.xlsx, row 6: odd"


def test_two_sheets_of_data_need_a_choice():
    name = workbook(train=[["text"], ["a"]], test=[["text"], ["b"]])
    with pytest.raises(ZooError, match=r"data\.sheet to one of: 'train', 'test'"):
        tables(name)
    with pytest.raises(ZooError, match="Did you mean 'test'"):
        tables(name, sheet="tests")
    assert tables(name, sheet="test")[0].columns == {"text": ["b"]}


def test_parquet_reads_as_json_lines_do():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [
        {"text": "NA", "label": 1, "score": 0.5, "answers": {"text": ["a"], "answer_start": [3]}},
        {"text": "007", "label": None, "score": float("nan"), "answers": {"text": [], "answer_start": []}},
    ]
    parquet.write_table(arrow.Table.from_pylist(rows), "a.parquet")
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert tables("a.parquet")[0].columns == tables("a.jsonl")[0].columns


@pytest.mark.parametrize(("extra", "module"), [("parquet", "pyarrow.parquet"), ("xlsx", "python_calamine")])
def test_a_missing_extra_is_named(extra, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    Path(f"a.{extra}").touch()
    with pytest.raises(ZooError, match=rf"pip install 'zoo-registry\[{extra}\]'"):
        tables(f"a.{extra}")


@pytest.mark.parametrize("name", ["my data, v=[1]", "my*/**/part-*", "my*"])
def test_a_folder_or_a_pattern_reads_as_one_file(name):
    folder = Path("my data, v=[1]")
    (folder / "rest").mkdir(parents=True)
    (folder / "part-2.csv").write_text("text;label\ncafé, NA;1\n", encoding="utf-8")
    (folder / "part-10.tsv").write_text("LABEL\t Text\n0\t007\n")
    (folder / "rest/part-1.jsonl").write_text('\n{"text": "null", "label": 1}')
    for clutter in ("README.md", ".DS_Store", "_SUCCESS", "~$part-3.xlsx"):
        (folder / clutter).write_text("no data")
    [table] = tables(name)
    assert table.columns == CLEAN
    assert str(table.error(2, "odd")) == f"{folder / 'rest/part-1.jsonl'}, line 2: odd"


@pytest.mark.parametrize(
    ("other", "message"), [("b.xls", r"format of data.b\.xls"), ("b.txt", "tables and plain text")]
)
def test_no_file_in_a_folder_is_passed_over(other, message):
    Path("data").mkdir()
    for name in ("a.csv", other):
        Path("data", name).write_text("text,label\na,1\n")
    with pytest.raises(ZooError, match=message):
        tables("data")


@given(
    rows=st.lists(st.dictionaries(st.sampled_from("abc"), st.text(max_size=5), min_size=1), min_size=1, max_size=12),
    size=st.integers(1, 5),
)
def test_a_stream_holds_every_row_once_and_never_loses_a_column(rows, size):
    Path("a.jsonl").write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), encoding="utf-8")
    found, names = [], set()
    for table in tables("a.jsonl", size):
        assert len(table) <= size
        assert names <= table.columns.keys()
        names = table.columns.keys()
        for cells in zip(*table.columns.values(), strict=True):
            found.append({name: cell for name, cell in zip(names, cells, strict=True) if cell is not None})
    assert found == rows
