"""How a variable is declared. Defaults, argument specs, module docs and the reference page are generated from this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, fields
from typing import Any, NamedTuple

from .. import values


class Type(NamedTuple):
    """How a value is parsed, and how Ansible's documentation names it."""

    parse: Callable[[object], object]
    ansible_type: str
    elements: str | None = None
    choices: tuple[str, ...] = ()


TEXT = Type(values.text, "str")
NAME = Type(values.name, "str")
PATH = Type(values.path, "str")
PATTERN = Type(values.pattern, "str")
FLAG = Type(values.flag, "bool")
DURATION = Type(values.seconds, "str")
TIME_LIMIT = Type(values.time_limit, "str")  # a duration above 0
TEXTS = Type(values.texts, "list", "str")
PATTERNS = Type(values.patterns, "list", "str")
ENVIRONMENT = Type(values.environment, "dict")
COMMAND = Type(values.command, "raw")  # a string or a list, which mean different things


def whole_number(least: int) -> Type:
    """The type of a whole number from `least` up."""
    return Type(values.whole(least), "int")


def one_of(*choices: str) -> Type:
    """The type of a word from a fixed set."""
    return Type(values.choice(*choices), "str", choices=choices)


class Declaration(NamedTuple):
    """All that is known of one setting."""

    variable: str | None  # None: only a module option, or only handed from one step to the next
    type: Type
    text: str  # Markdown. Empty for a setting that is not documented
    default: Any
    added: str
    option: str
    attribute: str = ""  # in its group's class


def declare(
    variable: str | None, value_type: Type, text: str, default: Any = None, option: str = "", added: str = "1.0.0"
) -> Any:
    """Makes a field of a settings class. The module option is named like the field, unless `option` is given."""
    declaration = Declaration(variable, value_type, text, default, added, option)
    return field(default=default, metadata={"declaration": declaration})  # pylint: disable=invalid-field-call


def handed_over(value_type: Type, default: Any = None) -> Any:
    """Makes a field that one step of a run sets for the next, in a container's mapping. It is not for users."""
    return declare(None, value_type, "", default)


def declarations(group: type) -> list[Declaration]:
    """Lists what a settings class declares, in its order."""
    declared = [(each.name, each.metadata["declaration"]) for each in fields(group)]
    return [found._replace(attribute=name, option=found.option or name) for name, found in declared]
