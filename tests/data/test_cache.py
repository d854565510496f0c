import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import support
from support import ROWS, job, rows_for, write_rows
from zoo.data import Example, cutting, readers
from zoo.data.dataset import write_examples
from zoo.errors import ZooError
from zoo.run import cache, inputs
from zoo_plugins.heads.lm import Lm


def prepared(head, *overrides, name="rows.jsonl"):
    model = "gpt2-tiny" if head in ("lm", "sft") else "bert-tiny"
    ours = job(f"model={model}", f"head={head}", f"data.train={name}", *overrides)
    return ours, support.examples(ours)


def content(head, *overrides, name="rows.jsonl"):
    ours, examples = prepared(head, *overrides, name=name)
    rows = [example.row for example in examples] if head in ("tag", "qa", "lm") else None
    return repr([(e.ids, e.segments, e.target) for e in examples]), rows, ours.config.head, ours.inputs.columns.used


@pytest.mark.parametrize("head", support.HEADS)
def test_examples_are_the_same_from_the_cache_and_from_many_tables(head, monkeypatch):
    first = content(head, name=write_rows(rows_for(head)))
    with monkeypatch.context() as patch:
        patch.setattr(readers, "_READERS", {})
        assert content(head, name=write_rows(rows_for(head), "copy.jsonl")) == first
    monkeypatch.setenv("ZOO_CACHE_DIR", "another")
    monkeypatch.setattr(inputs, "TABLE_ROWS", 2)
    assert content(head) == first


@pytest.mark.parametrize("head", ["lm", "mlm", "nsp"])
def test_plain_text_gives_the_same_examples_in_small_pieces(head, monkeypatch):
    Path("a.txt").write_text("One two. Three four five\nsix!\n\nSeven eight\n \n\nnine. Ten 11 twelve " * 9)
    whole = content(head, "data.max_length=32", name="a.txt")
    monkeypatch.setenv("ZOO_CACHE_DIR", "another")
    monkeypatch.setattr(cutting, "_USUAL", 2)
    assert content(head, "data.max_length=32", name="a.txt") == whole


def test_a_bad_flag_in_a_later_table_is_named(monkeypatch):
    monkeypatch.setattr(inputs, "TABLE_ROWS", 2)
    Path("a.csv").write_text("text,a,b\nx,1,0\ny,0,1\nz,1,?\n")
    with pytest.raises(ZooError, match=r"line 4: 'b' holds '\?'"):
        prepared("multilabel", name="a.csv")


def test_whatever_shapes_the_examples_is_in_the_key():
    write_rows([row | {"other": row["text"].upper()} for row in ROWS])
    changes = [[], ["data.max_length=8"], ["data.text=other"], ["head.labels=[good,fair,bad]"], ["head.prompt=Q{text}"]]
    changes.append(["special_tokens.pad_token=so"])
    prints = [prepared("classify", *change)[1].fingerprint for change in changes]
    prints += [prepared("nsp", f"seed={seed}")[1].fingerprint for seed in (0, 1)]
    # An edit that keeps the file's size and time.
    path = Path("rows.jsonl")
    before = path.stat()
    path.write_text(path.read_text().replace("dull", "full"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    prints.append(prepared("classify")[1].fingerprint)
    assert len(set(prints)) == len(prints)


def test_another_seed_or_rate_uses_the_same_entry(example_cache):
    write_rows()
    prepared("lm")
    entries = sorted(example_cache.iterdir())
    prepared("lm", "seed=1", "optimizer.lr=1")
    assert sorted(example_cache.iterdir()) == entries
    assert os.name != "posix" or example_cache.stat().st_mode & 0o077 == 0


def test_editing_a_plugin_changes_the_key(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("my_head.py").write_text("from zoo_plugins.heads.lm import Lm\nclass Mine(Lm): pass\n")
    mine = __import__("my_head").Mine
    before = cache.code_of([mine])
    Path("my_head.py").write_text("# edited")
    cache._source.cache_clear()
    assert set(before) & set(cache.code_of([mine])) == set(cache.code_of([Lm])) != set(before)


def test_a_file_that_changes_while_it_is_read_is_not_kept(monkeypatch):
    read = readers._READERS["jsonl"]
    monkeypatch.setitem(readers._READERS, "jsonl", lambda file: write_rows(ROWS[:3]) and read(file))
    with pytest.raises(ZooError, match="changed while it was being read"):
        prepared("lm", name=write_rows())


def entry(key, made, tokens=3, pause=0):
    def write(file):
        made.append(key)
        time.sleep(pause)
        write_examples(file, [Example(np.arange(tokens))], {})

    return cache.stored(key, write)


def test_runs_that_start_together_tokenise_once():
    made = []
    with ThreadPoolExecutor(4) as pool:
        datasets = list(pool.map(lambda _: entry("a", made, pause=0.1), range(4)))
    assert made == ["a"]
    assert [dataset[0].ids.tolist() for dataset in datasets] == [[0, 1, 2]] * 4


@pytest.mark.parametrize("size", [0, 5, 60, -1])
def test_a_damaged_entry_is_made_again(size, example_cache):
    made = []
    entry("a", made)
    [path] = [path for path in example_cache.iterdir() if not path.suffix]
    path.write_bytes(path.read_bytes()[:size])
    assert (entry("a", made)[0].ids.tolist(), made) == ([0, 1, 2], ["a", "a"])


def test_the_least_recently_used_entries_and_leftovers_go_and_nothing_else(example_cache, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_GB", "1e-5")
    made = []
    in_use = entry("b", made, 1000)
    leftover, foreign = example_cache / f".{'0' * 40}.killed", example_cache / "notes.txt"
    leftover.mkdir()
    foreign.touch()
    for key in "acaab":
        time.sleep(0.02)
        entry(key, made, 1000)
    assert made == ["b", "a", "c", "b"]
    entry("a", made, 1000)
    assert (len(made), leftover.exists(), foreign.exists(), in_use[0].ids[-1]) == (4, False, True, 999)


def test_a_full_disk_is_named_and_leaves_no_entry(example_cache):
    def write(file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ZooError, match="ZOO_CACHE_DIR"):
        cache.stored("a", write)
    assert {path.suffix for path in example_cache.iterdir()} <= {".lock"}


def test_a_run_needs_no_usable_cache(monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_DIR", write_rows())
    assert len(prepared("classify")[1]) == len(ROWS)
