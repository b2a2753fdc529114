"""OmegaConf's containers in checkpoints, which projects pass to optimizers and schedulers."""

import sys
from typing import Any

from refflow.core.errors import FormatError
from refflow.core.trees import map_leaves

CONTAINERS = ("omegaconf.dictconfig", "DictConfig"), ("omegaconf.listconfig", "ListConfig")


def is_config_part(name: tuple[str, str]) -> bool:
    """Whether OmegaConf's own way of pickling names it."""
    return name[0].partition(".")[0] == "omegaconf" or name == ("typing", "Any")


def is_container(kind: type) -> bool:
    return (kind.__module__, kind.__name__) in CONTAINERS


def reduced(config: Any) -> tuple[Any, ...]:
    """For a pickle: its class and its values, without the larger config that it may be part of."""
    return type(config), (sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=True),)


def content_only(state: Any) -> Any:
    """The state of a node without its link to its parent, which would make a circle."""
    return state.get("_content", state.get("_val"))


def build(args: tuple[Any, ...], content: Any) -> Any:
    """A node becomes its value. Containers stay plain if the program has not imported OmegaConf."""
    content = args[0] if args else content
    map_leaves(_refuse_resolver, content)
    if isinstance(content, dict | list) and "omegaconf" in sys.modules:
        return sys.modules["omegaconf"].OmegaConf.create(content, flags={"allow_objects": True})
    return content


def _refuse_resolver(value: object) -> None:
    if isinstance(value, str) and ":" in value.partition("${")[2]:
        raise FormatError(f"a config holds {value!r}, and resolving that could run code")
