"""A manifest lists each library's symbols once, and rows name them by position: "0-41 57"."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby


class SymbolTables:
    """The tables only grow, so that a refresh leaves the positions in older rows true."""

    def __init__(self, stored: Mapping[str, str]) -> None:
        self._stored = stored
        self._names: dict[str, list[str]] = {}
        self._positions: dict[str, dict[str, int]] = defaultdict(dict)

    def names(self, library: str, spans: str) -> list[str]:
        table, found = self._table(library), []
        for span in spans.split():
            first, _, last = span.partition("-")
            found += table[int(first) : int(last or first) + 1]
        return found

    def spans(self, library: str, names: Iterable[str]) -> str:
        """Return the positions of the names, and add those that the table lacks."""
        table, known = self._table(library), self._positions[library]
        known |= {name: at for at, name in enumerate(table[len(known) :], len(known))}
        for name in sorted(set(names) - known.keys()):
            known[name] = len(table)
            table.append(name)
        positions = sorted({known[name] for name in names})
        runs = (
            [position for _, position in run]
            for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0])
        )
        return " ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)

    def stored(self) -> dict[str, str]:
        grown = {library: " ".join(names) for library, names in self._names.items() if names}
        return {**self._stored, **grown}

    def _table(self, library: str) -> list[str]:
        if library not in self._names:
            self._names[library] = self._stored.get(library, "").split()
        return self._names[library]
