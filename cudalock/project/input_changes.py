"""This module says in a few words how a spec differs from the one that a lock was made from."""

from typing import Any

_MOST_ENTRIES = 6


def described(now: dict[str, Any], then: dict[str, Any]) -> list[str]:
    """Return each key that differs, with the entries that it gained and lost."""
    found = []
    for key in sorted(now | then):
        if now.get(key) == then.get(key):
            continue
        new, old = _entries(now.get(key)), _entries(then.get(key))
        changes = [f"+{entry}" for entry in new if entry not in old]
        changes += [f"-{entry}" for entry in old if entry not in new]
        if len(changes) > _MOST_ENTRIES:
            changes[_MOST_ENTRIES:] = [f"and {len(changes) - _MOST_ENTRIES} more"]
        found.append(f"{key} ({', '.join(changes)})" if changes else key)
    return found


def _entries(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    if isinstance(value, list | tuple):
        return [entry for each in value for entry in _entries(each)]
    if not isinstance(value, dict):
        return []
    if isinstance(value.get("name"), str):
        return [value["name"] + str(value.get("specifier", ""))]
    # Of a group or a local package, its requirements are what a reader knows it by.
    lists = [each for each in value.values() if isinstance(each, list | dict)]
    return _entries(lists) or list(value)
