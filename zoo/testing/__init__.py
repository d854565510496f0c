"""The conformance suite, for `zoo check` and for a plugin's own tests.

@pytest.mark.parametrize("case", zoo.testing.cases("my-plugin"), ids=str)
def test_conformance(case):
    case.run()
"""

from zoo.testing.suite import Case, cases

__all__ = ["Case", "cases"]
