"""How long `zoo list` takes, as installed and with more plugins: `python tools/benchmarks/listing.py`."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

_EXAMPLE = Path(__file__).parents[2] / "plugins/example/zoo_example"


def install(folder: Path, number: int) -> None:
    """A copy of the example plugin, as a distribution of its own."""
    name = f"zoo_copy{number}"
    shutil.copytree(_EXAMPLE, folder / name)
    (info := folder / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[zoo]\nneox = {name}.neox\nextras = {name}.extras\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugins", type=int, default=50)
    for count in (0, parser.parse_args().plugins):
        with TemporaryDirectory() as folder:
            for number in range(count):
                install(Path(folder), number)
            # The first run compiles the modules, as pip would have.
            own = {"PYTHONPATH": folder, "PYTHONPYCACHEPREFIX": f"{folder}/cache", "PYTHONDONTWRITEBYTECODE": ""}
            seconds = []
            for _ in range(8):
                started = time.perf_counter()
                listing = subprocess.check_output(
                    [sys.executable, "-m", "zoo", "list"], env=os.environ | own, text=True
                )
                seconds.append(time.perf_counter() - started)
            assert listing.count("neox-tiny") >= count
            print(f"{count} more plugins: {median(seconds[1:]):.2f} s")


if __name__ == "__main__":
    main()
