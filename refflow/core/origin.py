"""On whose behalf ops run: which line of the user's program, in which phase of a step."""

from refflow.core.context import Phase, context, using
from refflow.core.errors import user_site


def current_site() -> str:
    return context.site or (context.locate or user_site)()


def on_behalf(phase: Phase | None = None, *, site: str = "", subject: str = "") -> using:
    """Labels the ops run inside, for listeners. What is left out stays as it is."""
    labels = {"phase": phase, "site": site, "subject": subject}
    return using(**{name: label for name, label in labels.items() if label})
