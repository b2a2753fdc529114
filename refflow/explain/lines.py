"""Styled lines for the terminal. A user's text is never read as markup or as a control code."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

Span = str | tuple[str, str]
"""Text, or text and its style."""


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def line(*spans: Span) -> Text:
    text = Text()
    for span in spans:
        words, style = (span, "") if isinstance(span, str) else span
        text.append(printable(words), style)
    text.rstrip()
    return text


def heading(title: str) -> Iterator[Text]:
    yield line()
    yield line((title, "bold underline"))


def table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[Text]:
    """The first row names the columns. `alignments` has a `<` or a `>` for each."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        cells = zip(row, alignments, widths, strict=True)
        text = "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells)
        yield line("  ", (text, "" if number else "dim"))


def show(lines: Iterable[Text]) -> None:
    Console(soft_wrap=True, highlight=False).print(Text("\n").join(lines))


def fitted(lines: Iterable[Text]) -> Iterator[Text]:
    """Long lines are broken at the terminal's width, and keep their indentation."""
    console = Console()
    for text in lines:
        if text.cell_len <= console.width:
            yield text
            continue
        indent = len(text.plain) - len(text.plain.lstrip())
        for part in text[indent:].wrap(console, max(console.width - indent, 20)):
            part.rstrip()
            yield Text(" " * indent) + part


def rank_runs(ranks: Iterable[int]) -> str:
    """As in `0-3, 8`."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(texts if len(texts) <= 5 else [*texts[:3], "...", texts[-1]])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
