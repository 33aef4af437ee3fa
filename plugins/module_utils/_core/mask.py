"""Makes text from containers safe to show, by removing secrets and control characters.

A remembered secret is hidden in all text of this process, which lives for one module call or one task.
So no caller can forget to pass them, and a container's secret is also hidden in the report of its neighbour.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from .escapes import MOST_GROWTH, occurrences

MASK = "***"
_SECRET_WORDS = ("token", "secret", "passw(?:or)?d", "passphrase", "keys?", "credentials?", "auth", "signature")
_SHORT_SECRET_WORDS = ("pass", "pwd", "sig")
# "token" but not "tokenizer" or "max_tokens"; "api-key" but not "keyframes".
_SECRET_NAME = rf"(?:{'|'.join(_SECRET_WORDS)}|(?<![a-z])(?:{'|'.join(_SHORT_SECRET_WORDS)}))(?![a-z])"
_NAMED = _SECRET_NAME + r"[\w.-]{0,40}"
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s"']\S*)"""
_TOKEN_PREFIXES = ("hf_", "gh[pousr]_", "github_pat_", "glpat-", "sk-", "xox[abp]-")
_CREDENTIALS = tuple(
    re.compile(source, re.IGNORECASE)
    for source in (
        r"(\b(?:bearer|authorization: ?(?:basic|token)) )[\w.~+/=-]{6,}",
        rf"(?!(?<![\w;])pwd=/)({_NAMED}=){_VALUE}",  # PWD=/ is the shell's working folder
        rf"""({_NAMED}["']: ?)(?:"[^"\n]*"|'[^'\n]*')""",
        rf"((?<![\w-])--?[\w.-]{{0,40}}{_NAMED} +)(?!-){_VALUE}",
        r"(://)(?:[^/\s]{1,500}|[^/\s:]{1,200}:(?![0-9]+/)[^\s@]{1,300})(?=@)",
        rf"(\b[a-z]{{1,20}}-{_SECRET_NAME}: ?)\S+",
        r"( (?:-u|--user)[ =][^\s:]{1,100}:)(?![0-9]+\b)\S+",
        r"(\blogin )[0-9a-f]{32,}",
    )
)
_TOKEN = re.compile(
    rf"\b(?:{'|'.join(_TOKEN_PREFIXES)})(?=[a-z_-]{{0,200}}[0-9]|[a-z]{{30}})[\w-]{{20,}}", re.IGNORECASE
)
# Every match of the above contains one of these patterns. Each begins with a fixed word, so the search is fast.
_SIGNS_OF_CREDENTIALS = tuple(
    re.compile(source.encode())
    for source in (
        *(rf"""{word}(?![a-z])(?::|\S{{0,40}}(?:=|["']: ?["']))""" for word in (*_SECRET_WORDS, *_SHORT_SECRET_WORDS)),
        rf"-(?<![\w-]-)\S{{0,41}}{_SECRET_NAME}",
        *("bearer ", "authorization:", r"://\S{1,501}@", "-u[ =]", "--user[ =]", "login ", *_TOKEN_PREFIXES),
    )
)
_SECRET_OPTION = re.compile(rf"[\w.-]{{0,40}}{_NAMED}", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]{0,200}:([^\s/]{1,300})@")
_SHORTEST_SECRET = 8  # unless its name says that it is one
_SHORTEST_NAMED_SECRET = 4
_MOST_ARGUMENTS = 200
_MOST_CHARACTERS = 4000
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

# The keys of a result whose text a later step, a program or a pasted command needs whole, even if a variable of the
# job happens to have the same value.
_NAME_KEYS = frozenset(
    """address at by change code commands deployment devices ended_at files folder group job job_name job_state log
    log_path missing name only_job outcome path pruned rank_env reached release revision run signal started_at state
    steps unit units until user uuid""".split()  # noqa: SIM905
)
_remembered: set[str] = set()  # never iterated itself, since each container's thread adds to it
_public: set[str] = set()
_secret_now: set[str] = set()
_identifiers: set[str] = set()


def secret_values(env: Mapping[str, str]) -> list[str]:
    """Picks the values that must be hidden in all text. Hiding "1" or "/data" would only ruin the logs."""
    whole = [
        value
        for name, value in env.items()
        if (len(value) >= _SHORTEST_NAMED_SECRET and re.search(_SECRET_NAME, name, re.IGNORECASE))
        or (len(value) >= _SHORTEST_SECRET and not value.startswith("/"))
    ]
    return list(dict.fromkeys([*whole, *(part for value in whole for part in _secret_parts(value))]))


def _secret_parts(value: str) -> list[str]:
    """Finds the parts of a secret that a program may print alone: a URL's password, or a JSON object's values."""
    parts = [form for found in _URL_PASSWORD.findall(value) for form in (found, unquote(found))]
    with suppress(ValueError, RecursionError):
        if isinstance(inner := json.loads(value), dict):
            parts += secret_values({name: each for name, each in inner.items() if isinstance(each, str)})
    return [part for part in parts if len(part) >= _SHORTEST_NAMED_SECRET]


def remember_secrets(secrets: Iterable[str]) -> None:
    """Remembers these values, so that `mask` hides them from now on."""
    _remembered.update(secrets)


def remember_identifiers(names: Iterable[str]) -> None:
    """Remembers the names of jobs and containers. They are never hidden, even if they look like a token."""
    _identifiers.update(names)


def remember_environment(env: Mapping[str, str], public_env: Mapping[str, str]) -> None:
    """Remembers a job's secrets, and its public values, which are shown even if they were secrets before.

    A value that is given as both is hidden, unless both have the same name.
    """
    remember_secrets(secret_values(env))
    _secret_now.update(secret_values({name: value for name, value in env.items() if name not in public_env}))
    _public.update(public_env.values())


def _values_to_hide() -> set[str]:
    """Lists each secret, and each long line of one: a launcher may put its own prefix before every line."""
    whole = {without_colour(secret).strip() for secret in _remembered - (_public - _secret_now) - _identifiers}
    lines = {line.strip() for secret in whole for line in secret.split("\n")}
    return {*whole, *(line for line in lines if len(line) >= _SHORTEST_SECRET)} - {""}


def _secret_spans(text: str) -> list[tuple[int, int]]:
    """Finds where secrets start and end. Two that overlap count as one, so that no part of either is left."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted(span for value in _values_to_hide() for span in occurrences(value, text)):
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
    return spans


def _hide_values(text: str) -> str:
    edges = [0, *(edge for span in _secret_spans(text) for edge in span), len(text)]
    return MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2]))


def _hide_token(found: re.Match[str]) -> str:
    """Keeps an identifier, or the name of a unit or file that begins with one."""
    tokens = (token for name in _identifiers.copy() for token in _TOKEN.findall(name))
    return found[0] if any(map(found[0].startswith, tokens)) else MASK


def _hide_credentials(text: str) -> str:
    """Hides what looks like a credential. The patterns are too slow for a whole log, so most lines are skipped."""
    lowered = text.encode("ascii", "replace").lower()  # one byte for each character
    suspects = set()
    for sign in _SIGNS_OF_CREDENTIALS:
        end = 0
        while found := sign.search(lowered, end):
            newline = lowered.find(b"\n", found.end())
            end = len(text) if newline < 0 else newline
            suspects.add((lowered.rfind(b"\n", 0, found.start()) + 1, end))
    parts, done = [], 0
    for start, end in sorted(suspects):
        line = text[start:end]
        for pattern in _CREDENTIALS:
            line = pattern.sub(rf"\g<1>{MASK}", line)
        parts += [text[done:start], _TOKEN.sub(_hide_token, line)]
        done = end
    return "".join([*parts, text[done:]])


def without_colour(text: str) -> str:
    """Removes a terminal's colour and cursor codes."""
    return _COLOUR.sub("", text)


def mask_name(text: str) -> str:
    """Masks a name or path that a later step or a pasted command needs whole, even if a variable has that value."""
    return _hide_credentials(_CONTROL.sub("?", without_colour(text)))


def mask(text: str) -> str:
    """Hides the remembered secrets and what looks like a credential, and replaces control characters."""
    return mask_name(_hide_values(without_colour(text)))


def mask_stream(pieces: Iterable[str]) -> Iterator[str]:
    """Masks text of any length in constant memory. Control characters stay, since it goes to a file."""
    # The end of each piece is kept for the next round, so that a secret across two pieces is still found.
    reach = _MOST_CHARACTERS + MOST_GROWTH * max(map(len, _remembered.copy()), default=0)
    waiting = ""
    for piece in pieces:
        waiting = without_colour(waiting + piece)
        latest = len(waiting) - reach
        if latest <= 0:
            continue
        cut = next((at + 1 for gap in "\n\r " if (at := waiting.rfind(gap, 0, latest)) >= latest // 2), latest)
        cut = next((start for start, end in _secret_spans(waiting) if start < cut < end), cut)
        yield _hide_credentials(_hide_values(waiting[:cut]))
        waiting = waiting[cut:]
    yield _hide_credentials(_hide_values(waiting))


def mask_command(argv: Sequence[str]) -> str:
    """Masks a command line: argument by argument first, since a secret may hold spaces."""
    words = list(argv)
    for at, word in enumerate(words[:_MOST_ARGUMENTS]):
        name, equals, _value = word.partition("=")
        if equals and _SECRET_OPTION.fullmatch(name):
            words[at] = f"{name}={MASK}"
        elif at and argv[at - 1].startswith("-") and _SECRET_OPTION.fullmatch(argv[at - 1]) and word[:1] != "-":
            words[at] = MASK
    hidden = _hide_values(without_colour(" ".join(words[:_MOST_ARGUMENTS])))
    return " ".join(mask_name(hidden[:_MOST_CHARACTERS]).split())


def _masked_line(text: str) -> str:
    return " ".join(_hide_credentials(_hide_values(without_colour(text))).split())


def shorten(text: str, width: int) -> str:
    """Fits the start of a text on one line. Secrets are hidden first, since half of one would not be recognised."""
    line = _masked_line(text)
    return line if len(line) <= width else line[: width - 3] + "..."


def shorten_end(text: str, width: int) -> str:
    """Fits the end of a text on one line, with its secrets hidden first."""
    line = _masked_line(text)
    return line if len(line) <= width else "..." + line[3 - width :]


def mask_result(value: Any, key: str = "") -> Any:
    """Masks every string of a module's result. Ansible refuses a whole result for one byte that is not UTF-8."""
    if key == "staged":  # it came from the controller, and is sent to the node again
        return value
    if isinstance(value, dict):
        return {name: mask_result(each, key if key == "rank_env" else name) for name, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [mask_result(each, key) for each in value]
    if isinstance(value, str):
        return mask_name(value) if key in _NAME_KEYS else mask(value)
    return value
