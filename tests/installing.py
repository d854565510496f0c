"""Makes a plugin look installed, as pip would, in a folder on the path."""

import tomllib
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "plugins/example"


def describe(folder, package, points, version="1.0"):
    info = Path(folder, f"{package.replace('-', '_')}-{version}.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    (info / "entry_points.txt").write_text("[zoo]\n" + "".join(f"{name} = {to}\n" for name, to in points.items()))
    return Path(folder).absolute()


def install_example(folder, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(describe(folder, project["name"], project["entry-points"]["zoo"], project["version"]))
    monkeypatch.syspath_prepend(EXAMPLE)
