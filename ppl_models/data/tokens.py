"""Split a formula into factors and operators, respecting string literals, backticks and brackets."""

import re
from collections.abc import Iterator

_TOKEN_PATTERN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|%in%|[\w.]+|\s+|.""", re.DOTALL)
_OPENING_BRACKETS, _CLOSING_BRACKETS = ("(", "[", "{"), (")", "]", "}")


def tokenize_formula(text: str) -> list[str]:
    """Split `text` into string literals, names in backticks, dotted words, whitespace and single characters.

    The tokens concatenate to `text`.
    """
    return _TOKEN_PATTERN.findall(text)


def is_name(token: str) -> bool:
    """Return whether `token` is a dotted word other than a number or a single dot."""
    return re.fullmatch(r"(?![\d.]+$)[\w.]+", token) is not None


def is_quoted_name(token: str) -> bool:
    return re.fullmatch(r"`[^`]*`", token) is not None


def split_factors(text: str) -> Iterator[tuple[str, bool]]:
    """Yield `(substring, is_factor)` for consecutive parts of `text`. A factor is a name, a call or code in braces."""
    tokens, start = tokenize_formula(text), 0
    while start < len(tokens):
        is_factor = tokens[start] == "{" or is_name(tokens[start]) or is_quoted_name(tokens[start])
        stop = _find_factor_end(tokens, start) if is_factor else start + 1
        yield "".join(tokens[start:stop]), is_factor
        start = stop


def _find_factor_end(tokens: list[str], start: int) -> int:
    """Return the index after the factor at `start`, including any trailing calls, subscripts and attributes."""
    depth = 0
    for index in range(start, len(tokens)):
        token = tokens[index]
        is_suffix = token in ("(", "[") or (token[0] == "." and is_name(token))
        if index > start and depth == 0 and not is_suffix:
            return index
        depth += (token in _OPENING_BRACKETS) - (token in _CLOSING_BRACKETS)
    if depth:
        raise SyntaxError(f"a bracket in {''.join(tokens[start:])!r} is not closed")
    return len(tokens)
