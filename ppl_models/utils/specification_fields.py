"""Count or replace a setting of a basis or a kernel, such as its degree or its length scale."""

from dataclasses import fields, is_dataclass, replace
from typing import Any


def count_setting_occurrences(specification: Any, name: str) -> int:
    """Count the components of `specification`, a basis or a kernel, that have a field called `name`."""
    if not is_dataclass(specification):
        return 0
    if operands := getattr(specification, "operands", None):
        return sum(count_setting_occurrences(operand, name) for operand in operands)
    return sum(field.name == name for field in fields(specification))


def replace_setting(specification: Any, name: str, value: Any) -> Any:
    """Return a copy of `specification` with the field `name` set to `value` in every component that has it."""
    if operands := getattr(specification, "operands", None):
        return replace(specification, operands=tuple(replace_setting(operand, name, value) for operand in operands))
    return replace(specification, **{name: value}) if count_setting_occurrences(specification, name) else specification
