"""`zoo check`. Each row is printed as soon as its check is over."""

import argparse
import logging
import sys
import sysconfig
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from traceback import extract_tb
from unittest import SkipTest

from zoo.errors import ZooError, printable
from zoo.registry import Registry


def main(arguments: Sequence[str], registry: Registry) -> None:
    parser = argparse.ArgumentParser(prog="zoo check", description="Run the conformance suite on a plugin.")
    parser.add_argument("plugin", help="a distribution or a name from `zoo list plugins`, or a Python file")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the checks whose row has this text")
    options = parser.parse_args(arguments)

    import torch

    from zoo.testing import cases

    torch.set_num_threads(1)  # On tiny models, threads only wait for each other.
    chosen = [case for case in cases(options.plugin, registry) if options.only in str(case)]
    if not chosen:
        raise ZooError(f"No check has {options.only!r} in its subject or its name. Leave --only out to see them all.")
    logging.getLogger("zoo").setLevel(logging.ERROR)
    subjects, checks = max(len(case.subject) for case in chosen), max(len(case.check) for case in chosen)
    counts: Counter[str] = Counter()
    for case in chosen:
        try:
            case.run()
            result, cause = "pass", ""
        except SkipTest as reason:
            result, cause = "skip", str(reason)
        except (Exception, SystemExit) as error:
            result, cause = "FAIL", _cause(error)
        counts[result] += 1
        print(printable(f"{case.subject:<{subjects}}  {case.check:<{checks}}  {result}  {cause}".rstrip()), flush=True)
    summary = f"{counts['pass']} passed, {counts['skip']} skipped, {counts['FAIL']} failed"
    if counts["FAIL"]:
        raise ZooError(f"{summary}.")
    print(f"{summary}.")


def _cause(error: BaseException) -> str:
    """A finding as it is, and a crash with the last line that is neither zoo's, torch's nor Python's."""
    text = " ".join(str(error).split())
    if isinstance(error, AssertionError | ZooError) and text:
        return text
    libraries = [Path(sys.modules[name].__path__[0]) for name in ("zoo", "torch")]
    frames = extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if not any(map(Path(frame.filename).is_relative_to, libraries))
        and Path(frame.filename).parent != Path(sysconfig.get_path("stdlib"))
    ]
    frame = (own or frames)[-1]
    return f"{type(error).__name__}: {text} ({frame.filename}, line {frame.lineno})"
