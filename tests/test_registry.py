import json
import os
import sys
from pathlib import Path

import pytest

import zoo
from installing import describe
from support import command, read_rows
from zoo.api import ModelConfig, ScheduleConfig, ZooError
from zoo.checkpoint.family import family_of
from zoo.config.compose import compose
from zoo.registry import Registry

STAIRS = """
from zoo.api import *

@record
class Stairs(ScheduleConfig):
    height: int = 3

    def decay(self, progress):
        return 1 / self.height

@hookimpl
def zoo_schedules(register):
    register("stairs", Stairs(), "Stairs")
"""
FAMILY = """
from zoo.api import *
from zoo_plugins.models.gpt2 import Gpt2

@record
class Mine(Gpt2):
    model_type = "mine"

    def assemble(self, output):
        import {heavy}
        return super().assemble(output)

@hookimpl
def zoo_models(register):
    register("mine", Mine(vocab_size=300, hidden_size={size}, num_layers=1, num_heads=2, max_positions=16), "Mine")
"""
SHORT = ["head=lm", "data=synthetic", "data.train_rows=2", "data.eval_rows=2", "train.max_steps=1", "backend=cpu"]


@pytest.fixture
def install(monkeypatch):
    """Each package has a folder of its own, and one module, whose entry point is `point`."""
    modules = []

    def install(package, source):
        folder = describe(f"site-{package}", package, {"point": package})
        (folder / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        modules.append(package)
        return folder

    yield install
    for name in modules:
        sys.modules.pop(name, None)


def problems(registry):
    return {plugin.provider: plugin.problem for plugin in registry.plugins if plugin.problem}


def test_an_installed_entry_point_becomes_a_config_option(install):
    install("steps", STAIRS)
    registry = Registry.discover()
    assert compose(["schedule=stairs", "schedule.height=5"], registry).schedule.decay(0) == 0.2
    assert "steps:point" in [entry.provider for entry in registry.entries(ScheduleConfig)]


@pytest.mark.parametrize("name", ["my_steps", "My-Steps", "point", "other, my_steps:point"])
def test_a_disabled_plugin_is_never_imported(install, monkeypatch, name):
    install("my_steps", STAIRS)
    monkeypatch.setenv("ZOO_DISABLE_PLUGINS", name)
    with pytest.raises(ZooError, match=r"Unknown schedule 'stairs'.*Not loaded: my_steps:point"):
        compose(["schedule=stairs"], Registry.discover())
    assert "my_steps" not in sys.modules


def hook(body, signature="zoo_formats(register)", decorator="@hookimpl"):
    return f"{decorator}\ndef {signature}:\n    {body}"


def test_a_plugins_yaml_counts_only_as_the_recipe_that_it_is(install):
    registers = "register('config', Recipe(path=Path(__file__).with_name('config.yaml')), '')"
    folder = install("mine", f"from pathlib import Path\n{STAIRS}{hook(registers, 'zoo_recipes(register)')}")
    for name in ("config.yaml", "zoo.yaml"):
        (folder / name).write_text("seed: 7")
    assert [compose(overrides, Registry.discover()).seed for overrides in ([], ["recipe=config"])] == [0, 7]


HEADLESS = "@record\nclass Bare(HeadConfig):\n    def build(self, setup): ...\n"
BROKEN = {
    "1 / 0": "ZeroDivisionError",
    "raise SystemExit(3)": "SystemExit: 3",
    "def (": "SyntaxError",
    hook("1 / 0"): "ZeroDivisionError",
    hook("raise SystemExit"): "SystemExit",
    hook("...", "zoo_formats(wrong)"): "wrong",
    hook("...", "zoo_fromats(register)"): "zoo_fromats",
    hook("...", decorator=""): "zoo_formats needs the decorator @hookimpl",
    hook("register('x', Stairs(), '')"): "instance of Format",
    hook("register('a/b', Stairs(), '')"): "'a/b' cannot be a name",
    hook("[register('x', Command(function=''), '') for _ in 'ab']", "zoo_commands(register)"): "'x' twice",
    HEADLESS + hook("register('x', Bare(), '')", "zoo_heads(register)"): "Bare needs to set output_kind",
    "class Stairs(Stairs):\n    width: int = 1": "Stairs needs the decorator @record",
    "__zoo_api__ = 2": "built for version 2 of the plugin API, and this zoo has version 1",
    "__zoo_api__ = 2\nfrom zoo.api import Future": "built for version 2",
}


@pytest.mark.parametrize("fault", BROKEN, ids=BROKEN.values())
def test_a_broken_plugin_leaves_nothing_behind_and_stops_no_other(install, fault):
    install("earlier", STAIRS.replace('"stairs"', '"earlier"'))
    install("broken", STAIRS + fault)
    install("later", STAIRS.replace('"stairs"', '"later"'))
    registry = Registry.discover()
    assert {"earlier", "later", "stairs"} & {item.name for item in registry.records(ScheduleConfig)} == {
        "earlier",
        "later",
    }
    assert problems(registry).keys() == {"broken:point"}
    assert BROKEN[fault] in problems(registry)["broken:point"]


def test_the_listing_gives_reasons(install):
    folders = [
        install("exits", "raise SystemExit('no licence')"),
        install("heavy", "import sys; sys.modules['torch'] = 1"),
    ]
    done = command("list", "plugins", "--json", env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))})
    status = {row["provider"]: row["description"] for row in json.loads(done.stdout)}
    assert status["exits:point"] == "SystemExit: no licence"
    assert [provider for provider, text in status.items() if "imports torch" in text] == ["heavy:point"]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_clash_names_both_providers_and_the_way_to_choose(install, monkeypatch, order):
    sizes = {"a": 8, "b": 16}
    for package in order:
        install(package, FAMILY.format(heavy="json", size=sizes[package]))
    registry = Registry.discover()
    assert compose(["model=gpt2-tiny"], registry).model.name == "gpt2-tiny"
    with pytest.raises(ZooError, match=r"'mine' is provided by a:point and b:point.*ZOO_DISABLE_PLUGINS=a:point"):
        compose(["model=mine"], registry)
    with pytest.raises(ZooError, match="'mine' is provided by a:point and b:point"):
        family_of({"model_type": "mine"}, registry)
    monkeypatch.setenv("ZOO_DISABLE_PLUGINS", "a:point")
    assert compose(["model=mine"], Registry.discover()).model.hidden_size == sizes["b"]


def test_an_implementation_is_imported_only_for_its_own_model(install):
    folder = install("lazy", FAMILY.format(heavy="lazy_model", size=8))
    (folder / "lazy_model.py").write_text("open('marker', 'w').close()")
    for arguments in (["list"], ["train", "--help"]):
        assert "mine" in command(*arguments, env=os.environ | {"PYTHONPATH": str(folder)}).stdout
    zoo.train("model=gpt2-tiny", *SHORT)
    assert not Path("marker").exists()
    zoo.train("model=mine", *SHORT)
    assert Path("marker").exists()


def test_a_file_is_a_plugin_only_when_it_is_named(monkeypatch):
    Path("json.py").write_text(FAMILY.format(heavy="json", size=8))
    assert "mine" not in [model.name for model in Registry.discover().records(ModelConfig)]
    monkeypatch.setenv("ZOO_PLUGIN_FILES", "json.py,absent.py,./json.py")
    registry = Registry.discover()
    assert compose(["model=mine", "model.num_layers=3"], registry).model.num_layers == 3
    assert sys.modules["json"] is json
    assert problems(registry) == {"file:absent.py": f"There is no Python file {Path('absent.py').resolve()}."}


def test_a_file_reaches_every_rank(monkeypatch):
    Path("stairs.py").write_text(STAIRS)
    monkeypatch.setenv("ZOO_PLUGIN_FILES", "stairs.py")
    settings = "schedule=stairs", "schedule.warmup_ratio=0", "optimizer.lr=0.3", "execution.data_parallel=2"
    zoo.train("model=gpt2-tiny", *SHORT, *settings, "out=out")
    assert read_rows()[0]["lr"] == pytest.approx(0.1)
