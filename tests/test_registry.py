import sys
from types import SimpleNamespace

import pytest

from zoo.api import ScheduleConfig, ZooError, hookimpl, record
from zoo.config.compose import compose
from zoo.registry import Registry


@record
class Stairs(ScheduleConfig):
    height: int = 3

    def decay(self, progress):
        return 1 / self.height


def plugin(name, **other_hooks):
    @hookimpl
    def zoo_schedules(register):
        register(name, Stairs(), "Stairs")

    return lambda: SimpleNamespace(
        zoo_schedules=zoo_schedules, **{key: hookimpl(hook) for key, hook in other_hooks.items()}
    )


def test_an_installed_entry_point_becomes_a_config_option(tmp_path, monkeypatch):
    info = tmp_path / "stairs-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: stairs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[zoo]\nsteps = stairs_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "stairs_plugin", plugin("stairs")())
    registry = Registry.discover()
    assert compose(["schedule=stairs", "schedule.height=5"], registry).schedule == Stairs(name="stairs", height=5)
    assert "stairs:steps" in [entry.provider for entry in registry.entries(ScheduleConfig)]

    monkeypatch.setenv("ZOO_DISABLE_PLUGINS", "stairs")
    with pytest.raises(ZooError, match=r"Unknown schedule 'stairs'.*Not loaded: stairs:steps"):
        compose(["schedule=stairs"], Registry.discover())


@pytest.mark.parametrize(
    ("load", "reason"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (sys.exit, "SystemExit"),
        (plugin("half", zoo_formats=lambda register: 1 / 0), "ZeroDivisionError"),
        (plugin("half", zoo_formats=lambda wrong: None), "wrong"),
        (plugin("half", zoo_fromats=lambda register: None), "zoo_fromats"),
        (plugin("half", zoo_formats=lambda register: register("x", Stairs(), "")), "instance of Format"),
    ],
)
def test_a_broken_plugin_leaves_nothing_behind_and_stops_no_other(load, reason):
    registry = Registry()
    registry.add("a:broken", load)
    registry.add("b:fine", plugin("fine"))
    assert [item.name for item in registry.records(ScheduleConfig)] == ["fine"]
    assert reason in registry.plugins[0].problem


def test_a_clash_names_both_providers():
    registry = Registry.discover()
    registry.add("other:cosine", plugin("cosine"))
    assert compose([], registry).schedule.name == "linear"
    with pytest.raises(ZooError, match=r"other:cosine and zoo-registry:schedules.*ZOO_DISABLE_PLUGINS"):
        compose(["schedule=cosine"], registry)
