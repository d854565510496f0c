"""Who runs a job, and what one run of each gives."""

import json
import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from . import process
from .cases import Case
from .trial import Trial

Variant = tuple[str, ...]
COMMAND, PYTHON, USUAL = ("command",), ("python",), ()
# What `--without` can leave out.
OPTIONAL = ("python", "allocator", "grouped", "padding-free", "compiled", "onnxruntime", "llama.cpp")

_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "THP_MEM_ALLOC_ENABLE": "1"}
_LLAMA_CPP = "llama-batched-bench"
# About the length of a Dolly instruction in a chat template.
_PROMPT_TOKENS = 40


@dataclass(frozen=True)
class Run:
    seconds: float
    memory: int
    # Until the work begins, and real tokens a second from then on. In training that leaves out the first steps.
    start_up: float | None = None
    speed: float | None = None

    @property
    def pace(self) -> float:
        """For comparing. A job without tokens is judged as a whole process."""
        return self.speed or 1 / self.seconds


def interfaces(case: Case) -> list[Variant]:
    return [PYTHON] if case.row_by_row else [COMMAND] if case.command in ("convert", "tokenise") else [COMMAND, PYTHON]


def audition(case: Case, device: str, without: Collection[str], pace: Callable[[Variant], float]) -> Variant:
    """The peer at its best. Compiling takes minutes, so it is tried on the best of the other tunings alone."""
    kept = ("allocator",) * (device == "cpu")
    ways: list[Variant] = []
    if case.command == "train":
        ways += [(*kept, "grouped") if case.is_padded else kept]
        ways += [(*kept, "padding-free")] * (case.head == "sft")
    elif case.command in ("eval", "predict"):
        order = ("sorted",) * (case.is_padded and not case.row_by_row)
        ways += [(*kept, *order)] + [("onnxruntime", *order)] * (case.head != "lm" and device == "cpu")
    elif case.command == "generate":
        ways += [("llama.cpp",)] * bool(shutil.which(_LLAMA_CPP))
    elif case.command == "tokenise":
        ways += [("bare",)]
    best = max([USUAL, *(way for way in ways if not {*way} & {*without})], key=pace)
    return max(best, (*best, "compiled"), key=pace) if case.command == "train" and "compiled" not in without else best


def run(trial: Trial) -> Run:
    if "llama.cpp" in trial.variant:
        return _llama_cpp(trial)
    module = "ours" if tuple(trial.variant) in (COMMAND, PYTHON) else "peer"
    # An empty cache, so that zoo tokenises each time, as the peer does.
    environment = {"ZOO_CACHE_DIR": f"{trial.out}.cache"} | (_ALLOCATOR if "allocator" in trial.variant else {})
    done = process.python("-m", f"{__package__}.{module}", trial.argument(), environment=environment)
    report = json.loads(done.output.rpartition("\n")[2])
    marks, memory = report["marks"], report["memory"] or done.memory
    if not marks:
        return Run(done.seconds, memory)
    # Compiling and the growth of the heap belong to the first two steps, or to the first of only two.
    first, last = marks[min(2, trial.case.steps - 1) if trial.case.command == "train" else 0], marks[-1]
    return Run(done.seconds, memory, marks[0][0] - done.started, (last[1] - first[1]) / (last[0] - first[0]))


def _llama_cpp(trial: Trial) -> Run:
    """Its own benchmark, which reads prompts and generates, but neither tokenises nor samples."""
    case, path = trial.case, Path(trial.path).with_name(f"{trial.precision}.gguf")
    if not path.exists():
        process.python("-m", "zoo", "convert", trial.model, path, "--dtype", trial.precision.replace("int8", "q8_0"))
    sizes = "-npp", _PROMPT_TOKENS, "-ntg", case.max_length, "-npl", ",".join([str(case.batch_size)] * case.steps)
    room = "-c", 256 * case.batch_size, "-t", os.cpu_count(), "-ngl", 999 * (trial.device == "cuda")
    done = process.run([_LLAMA_CPP, "-m", path, *sizes, *room, "--output-format", "jsonl"])
    seconds = sum(json.loads(line)["t"] for line in done.output.splitlines() if line.startswith("{"))
    return Run(done.seconds, done.memory, speed=case.max_length * case.batch_size * case.steps / seconds)
