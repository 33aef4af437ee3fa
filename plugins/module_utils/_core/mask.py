"""Makes text from containers fit to show: no secrets, no control characters."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MASK = "***"
# "token" but not "tokenizer" or "max_tokens"; "api-key" but not "keyframes".
_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|(?<![a-z])pass|(?<![a-z])pwd|"
    r"keys?|credentials?|auth|(?<![a-z])sig|signature)(?![a-z])"
)
_NAMED = _SECRET_NAME + r"[\w.-]{0,40}"
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s"']\S*)"""
_SECRETS = tuple(
    re.compile(source, re.IGNORECASE)
    for source in (
        r"(\b(?:bearer|authorization: ?(?:basic|token)) )[\w.~+/=-]{6,}",
        rf"({_NAMED}=){_VALUE}",
        rf"""({_NAMED}["']: ?)(?:"[^"\n]*"|'[^'\n]*')""",
        rf"((?<![\w-])--?[\w.-]{{0,40}}{_NAMED} +)(?!-){_VALUE}",
        r"(://)(?:[^/\s]{1,500}|[^/\s:]{1,200}:(?![0-9]+/)[^\s@]{1,300})(?=@)",
        rf"(\b[a-z]{{1,20}}-{_SECRET_NAME}: ?)\S+",
        r"( (?:-u|--user)[ =][^\s:]{1,100}:)(?![0-9]+\b)\S+",
        r"(\blogin )[0-9a-f]{32,}",
        r"()\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-)(?=[a-z_-]{0,200}[0-9]|[a-z]{30})[\w-]{20,}",
    )
)
_SECRET_OPTION = re.compile(rf"[\w.-]{{0,40}}{_NAMED}", re.IGNORECASE)
_MOST_ARGUMENTS = 200
_MOST_CHARACTERS = 4000
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def secret_values(env: Mapping[str, str]) -> list[str]:
    """Values worth hiding wherever they turn up. Hiding "1" or "/data" would only ruin the logs."""
    return [
        value
        for name, value in env.items()
        if (len(value) >= 4 and re.search(_SECRET_NAME, name, re.IGNORECASE))
        or (len(value) >= 8 and not value.startswith("/"))
    ]


def mask(text: str, secrets: Iterable[str] = ()) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    text = _CONTROL.sub("?", _COLOUR.sub("", text))
    for pattern in _SECRETS:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def mask_command(argv: Sequence[str], secrets: Iterable[str] = ()) -> str:
    """Argument by argument first, since a secret may hold spaces."""
    words = list(argv[:_MOST_ARGUMENTS])
    for at, word in enumerate(words):
        name, equals, _value = word.partition("=")
        if equals and _SECRET_OPTION.fullmatch(name):
            words[at] = f"{name}={MASK}"
        elif at and argv[at - 1].startswith("-") and _SECRET_OPTION.fullmatch(argv[at - 1]) and word[:1] != "-":
            words[at] = MASK
    return " ".join(mask(" ".join(words)[:_MOST_CHARACTERS], secrets).split())


def mask_all(value: Any, secrets: Iterable[str] = ()) -> Any:
    """A result with every string in it masked."""
    if isinstance(value, str):
        return mask(value, secrets)
    if isinstance(value, Mapping):
        return {key: mask_all(each, secrets) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [mask_all(each, secrets) for each in value]
    return value


def shorten(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 3] + "..."
