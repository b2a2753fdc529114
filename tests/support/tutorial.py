"""Runs the tutorial's pages. `python tests/support/tutorial.py` renews their outputs and pictures.

A page's `python` blocks make one program, and each `text` block is what the block before it prints.
A `console` block holds one command and its output. pictures/3-x.svg shows page 3's variable x.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial"
PAGES = sorted(TUTORIAL.glob("[0-9]*.md"))

_BLOCK = re.compile(r"```(python|text|console)\n(.*?)```", re.DOTALL)
_DRAW = """
from refflow.io import svg
from refflow.runtime.host import shards_of
for file, name in {pictures!r}:
    value = globals()[name].value
    open(file, "w").write(svg.on_white(svg.layout_svg(value.type, value.layout, shards_of(value))))
"""


def _refflow(folder, *arguments):
    command = [sys.executable, "-m", "refflow", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=600)
    assert result.returncode == 0 or arguments[0] == "diff", result.stderr
    return result.stdout


def rendered(page, folder):
    """The contents that the page and its pictures should have, by path."""
    text = page.read_text(encoding="utf-8")
    (folder / "pictures").mkdir()
    # The separator takes the place of a blank line between blocks.
    code = "".join(
        f"{body}print(end='\\f')\n" for kind, body in _BLOCK.findall(text) if kind == "python"
    )
    code += _DRAW.format(pictures=re.findall(r"\((pictures/\d-(\w+)\.svg)\)", text))
    (folder / "page.py").write_text(code, encoding="utf-8")
    outputs = iter(_refflow(folder, "run", "page.py").split("\f"))
    printed = ""

    def renewed(block):
        nonlocal printed
        kind, body = block.groups()
        if kind == "python":
            assert not printed, f"{page.name} does not show this output:\n{printed}"
            printed = next(outputs).lstrip("\n")
        elif kind == "text":
            body, printed = printed, ""
        else:
            command = body.splitlines()[0]
            body = f"{command}\n{_refflow(folder, *shlex.split(command)[2:])}"
        return f"```{kind}\n{body}```"

    files = {page: _BLOCK.sub(renewed, text)}
    for picture in (folder / "pictures").iterdir():
        files[TUTORIAL / "pictures" / picture.name] = picture.read_text(encoding="utf-8")
    return files


if __name__ == "__main__":
    for page in PAGES:
        with tempfile.TemporaryDirectory() as folder:
            for path, content in rendered(page, Path(folder)).items():
                path.write_text(content, encoding="utf-8")
