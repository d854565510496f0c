import pytest

import zoo.testing


@pytest.mark.parametrize("case", zoo.testing.cases("zoo-example"), ids=str)
def test_conformance(case):
    case.run()
