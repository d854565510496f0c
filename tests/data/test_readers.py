import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from zoo.data import Columns, DataFile, Table, format_of, read_tables
from zoo.errors import ZooError
from zoo_plugins.data import Files

CLEAN = {"text": ["café, NA", "007", "null"], "label": ["a", "b", "a"]}
RECORDS = [{"text": text, "label": label} for text, label in zip(*CLEAN.values(), strict=True)]
TSV = "text\tlabel\ncafé, NA\ta\n007\tb\nnull\ta\n"


def read(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return next(read_tables(name, [DataFile(Path(name), format_of(Path(name)), **options)]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TSV),
        (
            "a.json",
            '[{"text": "café, NA", "label": "a"},\n{"label": "b", "text": "007"},\n{"text": "null", "label": "a"}]',
        ),
        ("a.TSV", TSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.tsv", TSV.replace("\n", "\r").encode("utf-16")),
        ("a.csv", TSV),
        ("a.csv", TSV.replace("\t", ";")),
        ("a.csv", "sep=|\n" + TSV.replace("\t", "|")),
        ("a.csv", 'text, label\n"café, NA", a\n\n007,b\n,\nnull,a'),
        ("a.csv", 'My reviews,\nMade in May\n,\ntext,label,\n"café, NA",a,\n007,b,\nnull,a,\n'),
        ("a.tsv", "Reviews of 2020\n\n" + TSV.replace("text", " text ")),
        ("a.tsv", TSV.replace("null", "\ufefftext\tlabel\nnull")),
        ("a.tsv.gz", gzip.compress(TSV.encode("utf-16"), mtime=0)),
        ("a.jsonl", json.dumps(RECORDS, indent=1)),
        ("a.json", "".join(json.dumps(row) + "\r\n" for row in RECORDS)),
        (
            "a.jsonl",
            '{"text": "café, NA", "label": "a"}\n\n{"label": "b", "text": "007"}\n{"text": "null", "label": "a"}',
        ),
    ],
)
def test_files_as_people_save_them(name, content):
    assert read(name, content).columns == CLEAN


def test_a_code_page_is_read_once_it_is_named():
    with pytest.raises(ZooError, match=r"line 2: not utf-8.*data.encoding=windows-1252"):
        read("a.tsv", TSV.encode("cp1252"))
    assert read("a.tsv", TSV.encode("cp1252"), encoding="windows-1252").columns == CLEAN


@pytest.mark.parametrize(
    "texts", [['"opens', "middle", 'closes"'], ['"quoted" start', 'say "hi"'], ['"never closed', "b"]]
)
def test_bare_quotes_in_tsv_are_text(texts):
    assert read("a.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)).columns["text"] == texts


def test_a_row_that_groups_the_columns_is_not_the_header():
    assert read("a.csv", "Input,,Output\nid,text,label\n1,a,x\n").columns == {
        "id": ["1"],
        "text": ["a"],
        "label": ["x"],
    }


def test_a_single_column_with_commas_in_a_tsv_stays_whole():
    assert read("a.tsv", "text\na, b\nc, d\ne, f\n").columns == {"text": ["a, b", "c, d", "e, f"]}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@given(texts=st.lists(st.text('ab ,;\t"\n\u2028é', max_size=8).map("x{}y".format), min_size=1, max_size=6))
def test_what_a_spreadsheet_writes_is_read_back(separator, texts):
    # A quoted cell with both a tab and a line break can be, byte for byte, two rows with bare quotes.
    assume(separator != "\t" or not any("\t" in text and "\n" in text for text in texts))
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("text", "label"), *((text, "1") for text in texts)])
    assert read("a.csv", file.getvalue()).columns["text"] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,1\nb, and c,0\nd,1\n", "line 3: 3 cells"),
        ("a.csv", "text,label\na,1\nb\nd,1\n", "line 3: 1 cells"),
        ("a.csv", "text,label\na, b, c, d, e,1\nb, c, d, e, f,0\n", "line 2: 6 cells"),
        ("a.csv", 'text,label\na,1\n"b,0\nc,1\n', "line 3: a quoted cell"),
        ("a.csv", "text,text\na,b\n", "two columns are named 'text'"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "\n", "no rows"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "\\ud83d"}\n', "surrogate"),
        ("a.jsonl", "[" * 100_000, "line 1: not valid JSON"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "line 1.*'text' twice"),
        ("a.tsv.gz", gzip.compress(TSV.encode())[:-9], "not a whole gzip file"),
        ("a.xlsx", "text,label", "not a readable Excel workbook"),
        ("a.parquet", "text,label", "not a readable Parquet file"),
        ("a.docx", "x", "data.format"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_broken_files_name_the_place(name, content, message):
    with pytest.raises(ZooError, match=message):
        read(name, content)


def infer(names, remembered=None, **given):
    cells = {"few": ["x", "y", "x", "y"], "many": ["one", "two", "three", "four"], "numbers": ["1", "2", "3", "4"]}
    table = Table("t", {name: cells[kind] for name, kind in names.items()}, range(4))
    columns = Columns(Files(**given), remembered or {})
    label = columns.label(table)
    return [*columns.texts(table), label]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"idx": "numbers", "Sentence": "many", "LABEL": "many"}, ["Sentence", "LABEL"]),
        ({"Beitrag": "many", "Urteil": "few", "Nr": "numbers"}, ["Beitrag", "Urteil"]),
        (
            {"hypothesis": "many", "premise": "many", "genre": "few", "gold_label": "few"},
            ["premise", "hypothesis", "gold_label"],
        ),
        ({"text": "many", "label": "few", "label_text": "few"}, ["text", "label"]),
    ],
)
def test_columns_are_inferred_where_one_reading_is_sensible(names, expected):
    assert infer(names) == expected


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ({"title": "many", "body": "many", "label": "few"}, {}, "Set data.text to one of: 'title', 'body', 'label'"),
        ({"text": "many", "topic": "few", "mood": "few"}, {}, "Set data.label"),
        ({"text": "many", "label": "few"}, {"text": "txt"}, "Did you mean 'text'"),
        ({"zero": "many", "x": "few"}, {}, "no header"),
        ({"What a fine film": "many", "label": "few"}, {}, "no header"),
        (
            {"sentence1": "many", "sentence2": "many", "label": "few"},
            {"remembered": {"text": "hypothesis", "text_pair": "premise"}},
            "in that order",
        ),
    ],
)
def test_doubtful_columns_are_listed(names, options, message):
    with pytest.raises(ZooError, match=message):
        infer(names, **options)
