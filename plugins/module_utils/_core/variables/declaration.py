"""How a variable is declared. Defaults, argument specs, module docs and the reference page are generated from this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, fields
from typing import Any, NamedTuple

from .. import values

FIRST_RELEASE = "1.0.0"


class Type(NamedTuple):
    """How a value is parsed, and how Ansible's documentation names it."""

    parse: Callable[[object], object]
    ansible_type: str
    elements: str | None = None
    choices: tuple[str, ...] = ()

    @property
    def is_duration(self) -> bool:
        """Whether a value may be written as 90s or 15m."""
        return self.parse in (values.seconds, values.time_limit)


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

    variable: str | None  # None if it is only a module option
    type: Type
    text: str  # Markdown
    default: Any
    added: str
    option: str
    attribute: str = ""  # in its group's class


def declare(
    variable: str | None, value_type: Type, text: str, default: Any = None, option: str = "", added: str = FIRST_RELEASE
) -> Any:
    """Makes a field of a settings class. The module option is named like the field, unless `option` is given."""
    declaration = Declaration(variable, value_type, text, default, added, option)
    return field(default=default, metadata={"declaration": declaration})  # pylint: disable=invalid-field-call


def declarations(group: type) -> list[Declaration]:
    """Lists what a settings class declares, in its order."""
    declared = [(each.name, each.metadata["declaration"]) for each in fields(group)]
    return [found._replace(attribute=name, option=found.option or name) for name, found in declared]
