"""An explanation as one HTML file that needs nothing else."""

from collections.abc import Sequence

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from refflow.explain import terminal
from refflow.explain.facts import CAUSES, Entry, Facts, Operand, Transfer, split_site
from refflow.io import svg
from refflow.io.panels import byte_text


class _Pictures:
    """Each distinct picture is stored once, and known by its number."""

    def __init__(self) -> None:
        self.drawn: list[Markup] = []
        self._numbers: dict[str, int] = {}

    def of_operand(self, entry: Entry, operand: Operand) -> int:
        assert operand.layout is not None
        picture = svg.layout_svg(operand.type, operand.layout, entry.shards.get(operand))
        return self._number(picture)

    def of_transfer(self, transfer: Transfer) -> int:
        return self._number(svg.boxing_svg(transfer.operand.type, transfer.plan))

    def _number(self, picture: str) -> int:
        if picture not in self._numbers:
            self._numbers[picture] = len(self.drawn)
            self.drawn.append(Markup(picture))
        return self._numbers[picture]


def _highlighted(lines: Sequence[str]) -> list[Markup]:
    lexer, formatter = PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)
    marked = pygments.highlight("\n".join(lines), lexer, formatter)
    return [Markup(line) for line in marked.split("\n")[: len(lines)]]


def page(explanation: Facts, title: str) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("refflow.explain"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        bytes=byte_text,
        highlighted=_highlighted,
        split_site=split_site,
        transfer_text=terminal.transfer_text,
    )
    return templates.get_template("page.html").render(
        title=title,
        run=explanation,
        headline=terminal.headline(explanation),
        rank_rows=terminal.rank_rows(explanation),
        places={entry: place for place, entry in enumerate(explanation.entries, 1)},
        files={file: number for number, file in enumerate(explanation.sources)},
        pictures=_Pictures(),
        causes=CAUSES,
    )
