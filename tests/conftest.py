import pytest
from hypothesis import settings

import refflow.lazy
import refflow.runtime

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fresh_session():
    refflow.lazy.clear_default_session()
