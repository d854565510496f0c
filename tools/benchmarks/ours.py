"""One run of zoo, through the command line or the Python API."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import zoo
from zoo import cli

from .inputs import read_input
from .trial import Trial


def _settings(trial: Trial) -> list[str]:
    case = trial.case
    common = [*case.overrides, f"precision={trial.precision}", f"backend={trial.device}"]
    if case.command == "generate":
        return [*common, f"generate.max_new_tokens={case.max_length}", f"generate.batch_size={case.batch_size}"]
    common += [f"head={case.head}", f"data.max_length={case.max_length}"]
    if case.command in ("train", "tokenise"):
        common += [f"data.train={trial.path}", f"train.batch_size={case.batch_size}", f"train.max_steps={case.steps}"]
    return [*common, f"out={trial.out}"]


def _after(owner: object, name: str, observe: Callable[..., object]) -> None:
    """`observe` gets each call's result, and then its arguments."""
    function = getattr(owner, name)

    def observed(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        observe(result, *arguments)
        return result

    setattr(owner, name, observed)


def _watch(trial: Trial) -> list[int]:
    """Make the trial's marks. Inference is marked once the weights are loaded, and its tokens are listed."""
    from zoo.execution.executor import Executor
    from zoo.run import generate, inputs, job, loop, prepare, steps

    def marked(*arguments: Any) -> Iterator[dict[str, float]]:
        trial.mark(0)
        for row in steps.steps(*arguments):
            trial.mark(arguments[-1].tokens)
            yield row

    tokens: list[int] = []
    if trial.case.command == "train":
        vars(loop)["steps"] = marked
    elif trial.case.command == "tokenise":
        _after(prepare, "choose_tokenizer", lambda *_: trial.mark(0))
        _after(inputs.Inputs, "dataset", lambda found, *_: trial.mark(int(found.lengths.sum())))
    else:
        _after(job.Job, "load", lambda *_: trial.mark(0))
        _after(Executor, "evaluate", lambda _, __, batches: tokens.extend(len(own.tokens.ids) for own in batches))
        _after(generate._Reply, "add", lambda *_: tokens.append(1))
    return tokens


def _command_line(trial: Trial) -> None:
    command = trial.case.command
    if command == "convert":
        arguments = [command, trial.model, trial.out, "--dtype", trial.precision]
    else:
        split = {"eval": "eval", "predict": "input", "generate": "input"}.get(command)
        arguments = [command.replace("tokenise", "plan"), f"checkpoint={trial.model}", *_settings(trial)]
        arguments += [f"data.{split}={trial.path}"] if split else []
    sys.argv[1:] = arguments
    with redirect_stdout(io.StringIO()):
        if status := cli.main():
            raise SystemExit(status)


def _python(trial: Trial) -> None:
    case = trial.case
    if case.command == "train":
        zoo.train(f"checkpoint={trial.model}", *_settings(trial))
        return
    model = zoo.load(trial.model, *_settings(trial))
    if case.command == "generate":
        model.generate([row["prompt"] for row in read_input(Path(trial.path))])
    elif case.row_by_row:
        for row in read_input(Path(trial.path)):
            model.predict([row["sentence"]])
    else:
        (model.evaluate if case.command == "eval" else model.predict)(trial.path)


def main(trial: Trial) -> None:
    in_python = "python" in trial.variant
    if not in_python:
        cli.collect_seldom()  # As the command does, before it imports what `_watch` imports here.
    tokens = [] if trial.case.command == "convert" else _watch(trial)
    (_python if in_python else _command_line)(trial)
    if tokens:
        trial.mark(sum(tokens))
    trial.report()


if __name__ == "__main__":
    main(Trial.from_argument())
