"""How the benchmark chooses and reports. Nothing is timed here."""

from pathlib import Path

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.contenders import COMMAND, PYTHON, USUAL, Run, audition
from benchmarks.limit import products_per_token
from benchmarks.record import Record


def test_compiling_is_tried_on_the_best_of_the_other_tunings():
    flat = "allocator", "padding-free"
    paces = {USUAL: 1, ("allocator", "grouped"): 2, flat: 3, (*flat, "compiled"): 4}
    assert audition(CASES["smollm2-sft"], "cpu", [], paces.get) == (*flat, "compiled")
    assert audition(CASES["smollm2-sft"], "cpu", [], (paces | {(*flat, "compiled"): 2}).get) == flat
    assert audition(CASES["smollm2-sft"], "cpu", ["compiled", "padding-free"], paces.get) == ("allocator", "grouped")


def test_the_page_gets_medians_and_keeps_its_text_and_the_rows_that_zoo_loses():
    record = Record(Path("runs.jsonl"))
    speeds = {COMMAND: [90, 100, 900], PYTHON: [95], USUAL: [40, 50, 51], ("allocator",): [125, 125, 10]}
    for variant, own in speeds.items():
        for speed in own:
            record.add_run("gpt2-lm", "bf16", variant, Run(10, 2e9, 3, speed))
    record.add("gpt2-lm", "bf16", {"limit": 400})
    page = Path("page.md")
    report.write(CASES, record.results, page)
    page.write_text(f"Before\n{page.read_text()}After\n")
    report.write(CASES, Record(Path("runs.jsonl")).results, page)
    lines = page.read_text().splitlines()
    assert lines.count("| `gpt2-lm` | bf16 | 100 | 95 | 50 | 125 | 2.00 | 0.80 | 25% | allocator † |") == 1
    assert (lines[0], lines[-1]) == ("Before", "After")
    assert "gpt2-lm bf16" in Path("page.svg").read_text()


def test_the_limit_counts_gpt2s_published_matrices():
    config = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "vocab_size": 50257}
    matrices, attention = 84_934_656 + 38_597_376, 12 * 512 * 768
    assert products_per_token(CASES["gpt2-lm"], config) == matrices + attention
