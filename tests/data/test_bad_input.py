"""Damaged and runaway input. The only failure allowed is a short ZooError."""

import gzip
import json
import os
import random
import sys
import zipfile
from pathlib import Path

import pytest

import support
from zoo.data import Chat, DataFile, Table, Tokenizer, format_of, read_tables
from zoo.errors import ZooError

SAMPLES = {
    "a.csv": 'Title\n\ntext,label\n"a, ""b""\nc",1\nd,0\n',
    "a.tsv": 'sep=\t\ntext\tlabel\n"a\t1\nb"\t0\n',
    "a.jsonl": '{"text": "a\\u00e9", "label": [1, {"b": null}]}\n{"text": "b"}\n',
    "a.json": '{"data": [{"paragraphs": [{"context": "a", "qas": [{"id": 1, "question": "b", "answers": []}]}]}]}',
    "a.conll": "-DOCSTART- O\n\na NN O\nb NN B-x\n\nc\tNN\tO\n",
    "a.txt": "Some text.\n",
}
RECIPE = (
    "defaults: [_self_]\nmodel: bert-tiny\nhead: {name: classify, labels: [a, b]}\nprecision:\n  name: bf16\n"
    "  opt_level: 1\ndata.train: &a a.csv\ntrain:\n  epochs: ${seed}\nseed: 2\nout: *a\n"
)
INSERTS = [*'"\t,;|\n\r[]{}:\\ \0&*!-.$', "null", "\\ud800", "\ufeff", "1e999", "[]", "{}", "!!int ", "sep=", "true"]
CELLS = [None, "", " ", "a b", "1", "1,5", "-", "9" * 5000, True, [], [None], ["a"], [["a"]], {}, [{}], {"text": 1}]
CELLS += [
    {"text": ["a"], "answer_start": []},
    [{"role": "assistant", "content": ""}],
    [{"role": "user", "content": ""}],
]
CELLS += [[{"role": role, "content": ""} for role in ("user", "assistant")]]


def damaged(text, count):
    draw = random.Random(0)
    for _ in range(count):
        content = text.encode()
        for _ in range(draw.randint(1, 3)):
            start = draw.randrange(len(content) + 1)
            insert = draw.choice([b"", draw.randbytes(1), *(text.encode() for text in draw.sample(INSERTS, 6))])
            content = content[:start] + insert + content[start + draw.choice([0, 0, 1, 4, 30]) :]
        yield content


def refusals(attempt, cases):
    """Some cases have to pass and some to fail, or the run has shown nothing."""
    outcomes = set()
    for case in cases:
        try:
            attempt(case)
            outcomes.add(False)
        except ZooError as error:
            assert len(str(error)) < 600, case
            outcomes.add(True)
    assert outcomes == {False, True}


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_data_files(name):
    def attempt(content):
        Path(name).write_bytes(content)
        for table in read_tables(name, [DataFile(Path(name), format_of(Path(name)))], 2):
            assert {len(cells) for cells in table.columns.values()} <= {len(table)}

    refusals(attempt, damaged(SAMPLES[name], 250))


def test_damaged_recipes():
    def attempt(content):
        Path("a.yaml").write_bytes(content)
        support.config("recipe=a.yaml")

    refusals(attempt, [RECIPE.encode(), *damaged(RECIPE, 40)])


@pytest.mark.parametrize("head", support.HEADS)
def test_any_value_in_any_cell(head):
    rows = support.rows_for(head)
    model = "gpt2-tiny" if head in ("lm", "sft") else "bert-tiny"
    inputs = support.job(f"model={model}", f"head={head}", f"data.train={support.write_rows(rows)}").inputs

    def attempt(changed):
        inputs.labelled(next(Table.stream("t", enumerate(changed), None)))

    odd = [rows[2] | {name: cell} for name in rows[2] for cell in CELLS]
    refusals(
        attempt, [rows, *([row, rows[1]] for row in odd), *([rows[1], row] for row in odd), *([row] for row in odd)]
    )


def test_damaged_tokenizer_settings_and_templates():
    files = Tokenizer.of_bytes(causal=True).files()
    template = "{% for m in messages %}{{ m['role'] * 2 }}: {{ m.content | trim ~ eos_token }}{% endfor %}"

    def attempt(change):
        Chat(Tokenizer.from_files(files | change)).render([{"role": "user", "content": "a"}], reply=True)

    settings = [json.dumps({key: cell}) for key in ("eos_token", "chat_template") for cell in CELLS]
    changes = [{"tokenizer_config.json": text} for text in settings]
    changes += [{"chat_template.jinja": text.decode(errors="replace")} for text in damaged(template, 150)]
    refusals(attempt, changes)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'{:>N}'.format('a')", "  a"),
        ("'{x:{w}}'.format_map({'x': 'a', 'w': 'N'})", "a  "),
        ("'%.Nf' % 1", "1.000"),
        ("'%*s%%' | format(N, 'a')", "  a%"),
        ("'a'.ljust(N) ~ 7 % 4", "a  3"),
        ("'a' | center(N)", " a "),
        ("'a' | indent(width=N, first=true)", "   a"),
        ("['é'] | tojson(indent=N)", '[\n   "é"\n]'),
    ],
)
def test_a_template_pads_only_so_far(expression, expected):
    def rendered(width):
        settings = {"chat_template": "{{ " + expression.replace("N", str(width)) + " }}"}
        return Chat(Tokenizer(Tokenizer.of_bytes(causal=True).backend, settings)).render([], reply=True)

    assert rendered(3) == expected
    with pytest.raises(ZooError, match="pads a value to over 10,000 characters"):
        rendered(10_001)


UNDER_A_CAP = """
import resource, sys
from pathlib import Path
from zoo.config.recipes import read_recipe
from zoo.data import Chat, DataFile, Tokenizer, format_of, limits, read_tables
from zoo.errors import ZooError
from zoo.registry import Registry

resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
limits.TEMPLATE_SECONDS = 0.1
for path in map(Path, sys.argv[1:]):
    try:
        if path.suffix == ".yaml":
            read_recipe(path, (), {}, Registry())
        elif path.suffix == ".jinja":
            tokenizer = Tokenizer(Tokenizer.of_bytes(causal=True).backend, {"chat_template": path.read_text()})
            Chat(tokenizer).render([], reply=True)
        else:
            list(read_tables(path.name, [DataFile(path, format_of(path))], 1000))
        print("read")
    except ZooError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The caps are Linux's")
def test_input_past_a_limit_is_refused_within_a_gigabyte_and_seconds():
    def endless(start, unit):
        """Four gigabytes, unpacked."""
        return gzip.compress(start.encode()) + gzip.compress(unit.encode() * (1_000_000 // len(unit))) * 4000

    laughs = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    cases = {
        "line.csv.gz": (endless("text,label\n", "a"), "line 2: over 20,000,000 characters"),
        "quote.csv.gz": (endless('text,label\na,1\n"', "a" * 999 + "\n"), "line 3: a quoted cell does not end"),
        "line.jsonl.gz": (endless('{"text": "', "a"), "line 1: over 20,000,000 characters"),
        "whole.json.gz": (endless("[", "1,"), "Save it as JSON Lines"),
        "sentence.conll.gz": (endless("", "word O\n"), "a sentence of over"),
        "header.csv": ("a," * 5_000_000, "over 16,384 columns"),
        "keys.jsonl": (json.dumps(dict.fromkeys(range(20_000), 1)), "over 16,384 columns"),
        "deep.jsonl": ('{"a": ' + "[" * 101 + "]" * 101 + "}", "nested over 100 deep"),
        "deeper.json": ("[" * 1_000_000, "nested over 100 deep"),
        "laughs.yaml": ("a0: &a0 x\n" + laughs, "aliases stand for over 10,000 values"),
        "loop.yaml": ("a: &a [*a]", "nested over 32 deep"),
        "deep.yaml": ("- " * 100_000, "nested over 32 deep"),
        "long.yaml": ("#" * 1_000_001, "over 1,000,000 bytes"),
        "loop.jinja": ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "ran for"),
        "power.jinja": ("{{ 9 ** (9 ** 9) }}", "too large"),
        "times.jinja": ("{{ 'a' * 10 ** 10 }}", "too large"),
    }
    for name, (content, _) in cases.items():
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with zipfile.ZipFile("far.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", '<c r="A1"><v>1</v></c><c r="XFD1048576" t="n"><v>1</v></c>')
    cases["far.xlsx"] = None, "as far as XFD1048576"
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = support.command(*cases, code=UNDER_A_CAP, env=environment)
    assert done.returncode == 0, done.stderr
    for line, (_, expected) in zip(done.stdout.splitlines(), cases.values(), strict=True):
        assert expected in line
