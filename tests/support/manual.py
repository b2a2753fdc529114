"""Runs the manual's pages. `python tests/support/manual.py [PAGES]` renews outputs and pictures.

A page's `python` blocks make one program. A `text` block after one is what it prints, and so is a
comment after a `print`. A `console` block holds one command and its output. pictures/3-x.svg shows
the variable x of the tutorial's page 3. A block that imports torch is not refflow's to run,
and one that starts with a file's path in a comment quotes that file.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
QUOTED = re.compile(r"# (\S+\.py)\n(.*)", re.DOTALL)

# What a page takes for granted, and what then puts its definitions to use.
_AROUND = {
    "start/goldens.md": (
        """
from refflow.cli.main import main
main("golden generate mine --whole --case exp/float32/matrix".split(), standalone_mode=False)
""",
        "",
    ),
    "reference/lazy.md": (
        "",
        """
flow.clear_default_session()
@flow.global_function()
def job(x: flow.typing.Numpy.Placeholder((2,))) -> flow.typing.Numpy:
    return my_relu(x)
assert job(np.float32([-1, 2])).tolist() == [0, 2]
""",
    ),
    "reference/modules.md": (
        """
import oneflow as flow
model, batch = flow.nn.ModuleDict({"head": flow.nn.Linear(2, 4)}), [[1.0, 2.0]] * 4
""",
        "",
    ),
}
_DRAW = """
from refflow.io import svg
from refflow.runtime.host import shards_of
for file, name in {pictures!r}:
    value = globals()[name].value
    open(file, "w").write(svg.on_white(svg.layout_svg(value.type, value.layout, shards_of(value))))
"""


def _is_run(kind, body):
    return kind == "python" and "import torch" not in body and not QUOTED.match(body)


def has_examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return any(_is_run(kind, body) or kind == "console" for kind, body in blocks)


def _refflow(folder, *arguments):
    command = [sys.executable, "-m", "refflow", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=600)
    assert result.returncode == 0 or arguments[0] in ("debug", "diff"), result.stderr
    return result.stdout


def rendered(page, folder):
    """The contents that the page and its pictures should have, by path."""
    text = page.read_text(encoding="utf-8")
    (folder / "pictures").mkdir()
    # The separator takes the place of a blank line between blocks.
    code = "".join(f"{x[1]}print(end='\\f')\n" for x in BLOCK.findall(text) if _is_run(*x))
    before, after = _AROUND.get(f"{page.parent.name}/{page.name}", ("", ""))
    drawing = _DRAW.format(pictures=re.findall(r"\((pictures/\d-(\w+)\.svg)\)", text))
    (folder / "page.py").write_text(before + code + after + drawing, encoding="utf-8")
    outputs = iter(_refflow(folder, "run", "page.py").split("\f"))
    printed = None

    def renewed(block):
        nonlocal printed
        kind, body = block.groups()
        is_hidden = printed and kind != "text" and page.parent.name == "tutorial"
        assert not is_hidden, f"{page.name} does not show this output:\n{printed}"
        if kind == "text" and printed is not None:
            body = printed
        elif kind == "console":
            command = body.splitlines()[0]
            body = f"{command}\n{_refflow(folder, *shlex.split(command)[2:])}"
        printed = next(outputs).lstrip("\n") if _is_run(kind, body) else None
        for promised in re.findall(r"^print\(.*\)  # (.*)", body, re.MULTILINE):
            assert printed is None or promised in printed.splitlines(), (
                f"{page.name} prints {printed}"
            )
        return f"```{kind}\n{body}```"

    files = {page: BLOCK.sub(renewed, text)}
    for picture in (folder / "pictures").iterdir():
        files[page.parent / "pictures" / picture.name] = picture.read_text(encoding="utf-8")
    return files


if __name__ == "__main__":
    for page in filter(has_examples, [Path(name).resolve() for name in sys.argv[1:]] or PAGES):
        with tempfile.TemporaryDirectory() as folder:
            for path, content in rendered(page, Path(folder)).items():
                path.write_text(content, encoding="utf-8")
