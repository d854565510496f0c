import logging
from pathlib import Path

import pytest

from zoo import ZooError
from zoo.commands import check
from zoo.loading import import_file
from zoo.registry import Registry
from zoo.testing import cases

FAULTY = Path(__file__).with_name("faulty.py").resolve()
EXPECTED = import_file(FAULTY).EXPECTED


@pytest.fixture(scope="module")
def registry():
    return Registry.discover()


@pytest.fixture(autouse=True)
def log_level(caplog):
    caplog.set_level(logging.ERROR, "zoo")


@pytest.mark.parametrize(("subject", "name", "cause"), EXPECTED)
def test_a_fault_fails_its_check_with_the_cause(registry, capsys, subject, name, cause):
    with pytest.raises(ZooError, match="0 passed, 0 skipped, 1 failed"):
        check.main([str(FAULTY), "--only", f"{subject}: {name}"], registry)
    row = capsys.readouterr().out
    assert row.startswith(f"{subject}  {name}  FAIL  ")
    assert cause in row


def test_every_check_has_a_fault(registry):
    def kinds(rows):
        return {(subject.partition("/")[0], name) for subject, name, *_ in rows}

    everything = kinds((case.subject, case.check) for case in cases(str(FAULTY), registry))
    assert everything - kinds(EXPECTED) == {("file:faulty.py", "loads")}


@pytest.mark.parametrize(("source", "cause"), [("1 / 0", "ZeroDivisionError"), ("", "registers nothing")])
def test_a_plugin_that_does_not_load_fails(source, cause):
    Path("mine.py").write_text(source)
    [case] = cases("mine.py", Registry())
    with pytest.raises(AssertionError, match=cause):
        case.run()


def test_a_sound_plugin_passes_and_skips_are_explained(registry, capsys):
    check.main(["lamb"], registry)
    *rows, summary = capsys.readouterr().out.splitlines()
    assert summary == f"{len(rows) - 1} passed, 1 skipped, 0 failed."
    assert any(row.endswith("skip  it takes whole weights") for row in rows)


def test_a_misspelt_plugin_is_refused(registry):
    with pytest.raises(ZooError, match="Did you mean 'zoo-registry'"):
        cases("zoo-registy", registry)
