"""The surface that plugins build on. `python tests/test_api.py` rewrites its snapshot."""

import ast
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SNAPSHOT = ROOT / "tests/api.txt"
PUBLIC = ["zoo.api", "zoo.checkpoint", "zoo.data", "zoo.nn", "zoo.testing"]


@cache
def top_level(module):
    """Each name's definition, or its import. The source is read, since its text is the same under every Python."""
    path = ROOT.joinpath(*module.split("."))
    found = {}
    for node in ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()).body:
        if isinstance(node, ast.ImportFrom):
            found |= {alias.asname or alias.name: (node.module, alias.name) for alias in node.names}
        elif name := name_of(node):
            found[name] = node
    return found


def name_of(node):
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return getattr(node, "name", None) or getattr(target, "id", None)


def exported(module):
    return ast.literal_eval(top_level(module)["__all__"].value)


def lines(module, node):
    """A definition without bodies and private members. A class includes what it inherits from unexported ones."""
    if isinstance(node, tuple):
        return lines(node[0], top_level(node[0])[node[1]])
    if not isinstance(node, ast.ClassDef | ast.FunctionDef):
        return [ast.unparse(node)]
    marks = "".join(f"@{ast.unparse(mark)} " for mark in node.decorator_list)
    if isinstance(node, ast.FunctionDef):
        return [f"{marks}def {node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"]
    bases, public = list(map(ast.unparse, node.bases)), {name for each in PUBLIC for name in exported(each)}
    inherited = [top_level(module).get(base) for base in bases if base not in public]
    own = [base for base in inherited if base and (not isinstance(base, tuple) or base[0].startswith("zoo."))]
    members = [item for item in node.body if (name := name_of(item)) and (name[0] != "_" or name.endswith("__"))]
    return [
        f"{marks}class {node.name}({', '.join(bases)})".removesuffix("()"),
        *(line for base in own for line in lines(module, base)[1:]),
        *(f"    {line}" for item in members for line in lines(module, item)),
    ]


def surface():
    names = {module: exported(module) for module in PUBLIC}
    names["zoo.hookspecs"] = [name for name in top_level("zoo.hookspecs") if name.startswith("zoo_")]
    sections = (
        "\n".join([f"# {module}", *(line for name in own for line in lines(module, top_level(module)[name]))])
        for module, own in names.items()
    )
    return "\n\n".join(sections) + "\n"


def test_the_surface_is_that_of_the_snapshot():
    advice = "Run `python tests/test_api.py`. If the change can break a plugin, raise API_VERSION too."
    assert surface().splitlines() == SNAPSHOT.read_text().splitlines(), advice


@pytest.mark.parametrize("package", ["plugins/zoo_plugins", "plugins/example/zoo_example"])
def test_plugins_import_only_public_names(package):
    used = set()
    for node in (node for path in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
    public = {*PUBLIC, *(f"{module}.{name}" for module in PUBLIC for name in exported(module))}
    assert "zoo.api.hookimpl" in used
    assert {name for name in used if name.startswith("zoo.")} <= public


if __name__ == "__main__":
    SNAPSHOT.write_text(surface())
