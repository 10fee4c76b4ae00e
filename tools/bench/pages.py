"""The text of a web page, as a plain scraper takes it."""

from html.parser import HTMLParser
from typing import NamedTuple

HIDDEN = ("script", "style", "noscript", "svg", "template")
INLINE = ("a", "abbr", "b", "code", "em", "i", "small", "span", "strong", "sub", "sup", "u")
MENU_TAGS = ("nav", "header", "footer")
MENU_NAMES = ("nav", "menu", "footer", "sidebar", "page-header", "breadcrumb")

Attributes = list[tuple[str, str | None]]


class Line(NamedTuple):
    text: str
    in_menu: bool
    """Whether the markup puts the line in a menu, a header or a footer."""


def opens_menu(tag: str, attributes: Attributes) -> bool:
    names = " ".join(value or "" for key, value in attributes if key in ("class", "id", "role"))
    is_named = tag in ("div", "ul", "table") and any(name in names for name in MENU_NAMES)
    return tag in MENU_TAGS or is_named


class Page(HTMLParser):
    """All that a page shows, with a line for each block."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self.pending = ""
        self.hidden_by: str | None = None
        self.menu_tag: str | None = None
        self.menu_depth = 0
        self.feed(html)
        self.end_line()

    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    def end_line(self) -> None:
        if words := self.pending.split():
            self.lines.append(Line(" ".join(words), self.menu_depth > 0))
        self.pending = ""

    def handle_starttag(self, tag: str, attrs: Attributes) -> None:
        if tag in HIDDEN:
            self.hidden_by = self.hidden_by or tag
        if tag in INLINE:
            return
        self.end_line()
        if not self.menu_depth and opens_menu(tag, attrs):
            self.menu_tag = tag
        self.menu_depth += tag == self.menu_tag

    def handle_endtag(self, tag: str) -> None:
        if tag == self.hidden_by:
            self.hidden_by = None
        if tag in INLINE:
            return
        self.end_line()
        self.menu_depth -= tag == self.menu_tag
        if not self.menu_depth:
            self.menu_tag = None

    def handle_data(self, data: str) -> None:
        if not self.hidden_by:
            self.pending += data
