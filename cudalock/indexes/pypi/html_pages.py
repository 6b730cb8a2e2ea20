"""This module reads the links of a project page in HTML (PEP 503)."""

from html.parser import HTMLParser


class Anchors(HTMLParser):
    """After `feed`, `anchors` holds each link's attributes, with its text under "text"."""

    def __init__(self) -> None:
        super().__init__()
        self.anchors: list[dict[str, str]] = []
        self.base = ""
        self._is_inside = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("a", "base"):
            values = {name: value or "" for name, value in attrs}
            if tag == "base":
                self.base = self.base or values.get("href", "")
            elif "href" in values:
                self.anchors.append(values | {"text": ""})
                self._is_inside = True

    def handle_data(self, data: str) -> None:
        if self._is_inside:
            self.anchors[-1]["text"] += data

    def handle_endtag(self, tag: str) -> None:
        self._is_inside &= tag != "a"
