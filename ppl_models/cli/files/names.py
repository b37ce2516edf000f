"""Match requested column names to a file's column names, ignoring case."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

# A name in backticks; a string literal; or an identifier that is not an attribute, a function or a keyword argument.
_TOKEN_PATTERN = re.compile(r"""`([^`]*)`|"[^"]*"|'[^']*'|(?<![\w.])([^\W\d][\w.]*+)(?!\s*=(?!=))(\s*\()?""")
_KEYWORDS = frozenset({"True", "False", "None", "and", "or", "not", "in", "is", "if", "else"})


def match_names(requested: Iterable[str], available: Collection[str]) -> dict[str, str]:
    """Map each `requested` name to itself or, if `available` lacks it, to the only name that differs in case.

    Two requested names never map to one column.
    """
    matches = {name: name for name in requested}
    present = set(available)
    unmatched, unclaimed = _group_by_case(matches.keys() - present), _group_by_case(present - matches.keys())
    for key, names in unmatched.items():
        if len(names) == len(unclaimed[key]) == 1:
            matches[names[0]] = unclaimed[key][0]
    return matches


def match_formula_names(formula: str, available: Collection[str], reserved: Collection[str]) -> str:
    """Respell the column names in `formula` as `available` has them. `reserved` identifiers are not columns."""
    groups = _group_by_case(set(available))

    def match_name(name: str) -> str | None:
        candidates = groups[name.casefold()]
        return name if name in candidates else candidates[0] if len(candidates) == 1 else None

    def replace_token(token: re.Match[str]) -> str:
        quoted, identifier, call = token.groups()
        if quoted is not None:
            return f"`{match_name(quoted) or quoted}`"
        parts = identifier.split(".") if identifier else []
        for part_count in range(len(parts) - bool(call), 0, -1):  # `day.dt.month`, `Sepal.Length`
            name = ".".join(parts[:part_count])
            if name not in reserved and name not in _KEYWORDS and (match := match_name(name)):
                return match + token[0][len(name) :]
        return token[0]

    return _TOKEN_PATTERN.sub(replace_token, formula)


def _group_by_case(names: Iterable[str]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[name.casefold()].append(name)
    return groups
