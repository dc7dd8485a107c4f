"""HTML in which a plain string is always text, so that nothing of the user's can become markup."""

from __future__ import annotations

import html
from collections.abc import Iterable


class Markup(str):
    """HTML that needs no more escaping."""

    __slots__ = ()


Content = str | Iterable["Content"]


def joined(content: Content) -> Markup:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else Markup(html.escape(content))
    return Markup("".join(map(joined, content)))


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`name` may end in classes, as in "div.wide". An underscore in an attribute's name stands for a hyphen."""
    element, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    values = {
        key.replace("_", "-"): f"{value:.5g}" if isinstance(value, float) else str(value)
        for key, value in attributes.items()
    }
    written = "".join(f' {key}="{html.escape(value)}"' for key, value in values.items())
    return Markup(f"<{element}{written}>" + ("" if element in ("img", "meta") else f"{joined(content)}</{element}>"))
