import re

import pytest
from support.tutorial import PAGES, TUTORIAL, rendered


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_and_shows_what_its_code_prints_and_draws(page, tmp_path):
    files = rendered(page, tmp_path)
    for path, content in files.items():
        assert path.read_text(encoding="utf-8") == content, "run tests/support/tutorial.py"
    pictures = re.findall(r"\]\((pictures/.*?)\)", files[page])
    assert {TUTORIAL / name for name in pictures} == set(files) - {page}
