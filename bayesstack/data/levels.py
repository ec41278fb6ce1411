"""Spellings of one level, and of one column's name."""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from bayesstack.errors import InputError, listing

_WORD = re.compile(r"[^\W\d_]{3}|^(m|f|y|n|no)$")
_GENOTYPE = re.compile(r"((\w)\2\W*)+|(\w+) ?[/|] ?\3")


def _tidied(text: str) -> str:
    tidy = " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())
    return tidy.removesuffix(".") or tidy


def level_key(text: str) -> str:
    """What is left of a level without its letter case, padding, Unicode form or full stop."""
    return _tidied(text).casefold()


def spelling_key(text: str) -> str:
    """The same, but letter case is kept unless the level is a word, or M, F, Y or N.

    In a genotype such as ``Aa`` or ``A/a``, and in a code such as ``aB3x``, it is the meaning.
    """
    key = level_key(text)
    is_word = _WORD.search(key) and not (_GENOTYPE.fullmatch(key) or re.search("[a-z][A-Z]", text))
    return key if is_word else _tidied(text)


def value_key(value: Any) -> str | float:
    """As ``level_key``, but every spelling of a number is that number."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    return number if math.isfinite(number) else level_key(str(value))


def usual_spellings(counts: Mapping[str, int], name: Hashable) -> tuple[dict[str, str], str | None]:
    """For each spelling in a column, the commonest of the same level; and a note of any merged."""
    keys = {text: spelling_key(text) for text in counts}
    commonest = {keys[text]: text for text in sorted(counts, key=lambda t: (counts[t], t))}
    usual = {text: commonest[key] for text, key in keys.items()}
    merged = [f"{old!r} ({counts[old]}) as {new!r}" for old, new in usual.items() if old != new]
    shown = ", ".join(merged[:5]) + ", ..." * (len(merged) > 5)
    note = f"Merged spellings in {name!r}: {shown}. A categorical column keeps them apart."
    return usual, note if merged else None


def name_key(name: Any) -> str:
    """``Pack years`` and ``pack_years`` are one name."""
    return level_key(str(name).replace("_", " "))


class Spellings:
    """Names or values, found as a user types them. An exact match comes first."""

    def __init__(self, known: Iterable[Hashable], key: Any = name_key) -> None:
        self.known: dict[Any, None] = dict.fromkeys(known)
        self.key = key
        self.alike: dict[Hashable, list[Any]] = {}
        for name in self.known:
            self.alike.setdefault(key(name), []).append(name)

    def find(self, typed: Hashable) -> Any:
        """The one that is meant, or ``None``."""
        if typed in self.known:
            return typed
        alike = self.alike.get(self.key(typed), [None])
        if len(alike) > 1:
            raise InputError(f"{typed!r} could be any of {listing(alike)}. Spell it exactly.")
        return alike[0]

    def each(self, given: Any) -> list[Any]:
        """Those in a list, whose items may hold several with commas between, or a comma of their
        own. One that is not known stays as it was typed."""
        found = []
        for item in as_list(given):
            parts = item.split(",") if isinstance(item, str) else [item]
            while parts:
                name, used = self._longest(parts)
                found.append(name)
                del parts[:used]
        return [name for name in found if name != ""]

    def _longest(self, parts: list[Any]) -> tuple[Any, int]:
        for count in range(min(len(parts), 10), 1, -1):
            if (name := self.find(",".join(parts[:count]).strip())) is not None:
                return name, count
        typed = parts[0].strip() if isinstance(parts[0], str) else parts[0]
        return (typed if (name := self.find(typed)) is None else name), 1


def as_list(given: Any) -> list[Any]:
    """None, one value or several, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
