"""This module splits a Dockerfile into instructions, and a RUN instruction into simple commands."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

_HEREDOC = re.compile(r"""<<-?["']?([A-Za-z_]\w*)["']?""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^{}]*))?\})")
# These two are how a CUDA version is made into a series or a tag: ${V%.*} and ${V//./}.
_EDITED = re.compile(r"\$\{(\w+)(?:(%%?)\.\*|//\\?\.(?:/([\w-]*))?)\}")
_VALUE_LIMIT = 1 << 16


@dataclass(frozen=True)
class Instruction:
    word: str
    text: str
    line: int


def instructions(lines: Sequence[str]) -> Iterator[Instruction]:
    numbered = enumerate(lines, 1)
    parts: list[str] = []
    start = 0
    for number, line in numbered:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        start = start if parts else number
        parts.append(line.rstrip().removesuffix("\\"))
        if line.rstrip().endswith("\\") and any(map(str.strip, lines[number : number + 99])):
            continue
        word, *rest = "".join(parts).split(maxsplit=1) or [""]
        text, parts = "".join(rest), []
        if heredoc := _HEREDOC.search(text):
            body = []
            for _, inner in numbered:
                if inner.strip() == heredoc[1]:
                    break
                body.append(inner)
            # Only a shell runs the body; `cat <<EOF` writes it.
            if re.fullmatch(r"(--\S+\s+)*((/bin/)?(ba)?sh\b.*)?", _HEREDOC.sub("", text).strip()):
                text = "\n".join(body).replace("\\\n", "")
        yield Instruction(word.upper(), text, start)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """An unknown variable stays as it is, so that what it is part of reads as unknown."""

    def value(match: re.Match[str]) -> str:
        known = variables.get(match[1] or match[2])
        if match[3] == "-":
            return known or match[4]
        if match[3] == "+":
            return match[4] if known else ""
        return match[0] if known is None or len(known) > _VALUE_LIMIT else known

    def edited(match: re.Match[str]) -> str:
        known = variables.get(match[1])
        if known is None or len(known) > _VALUE_LIMIT:
            return match[0]
        if match[2]:
            return known.rsplit(".", 1 if match[2] == "%" else -1)[0]
        return known.replace(".", match[3] or "")

    return _VARIABLE.sub(value, _EDITED.sub(edited, text))


def words(text: str) -> list[str]:
    """Split the shell form or the JSON form. Raise ValueError for an open quote."""
    if re.match(r'\[\s*"', text):
        return [str(word) for word in json.loads(text)]
    return shlex.split(text)


def commands(script: str) -> Iterator[list[str]]:
    """Split the text into commands, without redirections. Raise ValueError for an open quote."""
    script = re.sub(r"^(--\S+\s+)+", "", script)
    if re.match(r'\[\s*"', script):
        script = shlex.join(words(script))
    script = re.sub(r"(?m)(?<!\S)#.*|(?<!\S)[\d&]?>[>&]?\s*[^\s;&|]+", "", script)
    lexer = shlex.shlex(script.replace("\n", " ; "), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split, lexer.commenters = True, ""
    command: list[str] = []
    for word in (*lexer, ";"):
        if word.strip(";&|"):
            command.append(word)
            continue
        if len(command) > 2 and re.fullmatch(r"(.*/)?(ba)?sh", command[0]) and "c" in command[-2]:
            yield from commands(command[-1])
        elif command:
            yield command
        command = []
