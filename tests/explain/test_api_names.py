import fnmatch

import pytest

from refflow.core.registry import OPS
from refflow.explain.op_reference.api_names import APIS, OTHER_NAMES, USERS, api_names


@pytest.mark.parametrize(("table", "kind"), [(OTHER_NAMES, "own"), (USERS, "users")])
def test_each_row_names_an_op_and_functions_that_exist(table, kind):
    for op, patterns in table.items():
        names = [f"{api}:{name}" for api in APIS for name in getattr(api_names(api)[op], kind)]
        assert op in OPS
        for api, _, end in (pattern.rpartition(":") for pattern in patterns.split()):
            assert fnmatch.filter(names, f"{api}*.{end}"), end


def test_one_word_may_be_another_op_in_each_api():
    assert "flow.gather" in api_names("lazy")["gather"].own
    assert "flow.gather" in api_names("eager")["gather_along"].own
    assert "flow.gather" not in api_names("eager")["gather"].own
