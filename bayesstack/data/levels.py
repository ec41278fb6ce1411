"""Recognising different spellings of one factor level, or of one column's name.

Each ``*_key`` function reduces text to a key, and two spellings match if their keys are equal. The
feature encoder uses the keys to merge levels. The file readers and the command line use them to
find the columns and values that a user names.
"""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from bayesstack.errors import InputError, listing

# A level counts as a word if it has three letters in a row, or is one of these short answers.
_WORD = re.compile(r"[^\W\d_]{3}|^(m|f|y|n|no)$")
# In lower case, a genotype such as Aa or A/a repeats its allele.
_GENOTYPE = re.compile(r"((\w)\2\W*)+|(\w+) ?[/|] ?\3")
# A note lists at most this many merged spellings.
_MERGES_SHOWN = 5
# A name with commas in it is recognised if they divide it into at most this many parts.
_MOST_COMMA_PARTS = 10


def _tidied(text: str) -> str:
    """Return text in one Unicode form, with single spaces and no padding or final full stop."""
    tidy = " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())
    return tidy.removesuffix(".") or tidy


def level_key(text: str) -> str:
    """Return a key that ignores letter case, padding, Unicode form and a final full stop."""
    return _tidied(text).casefold()


def spelling_key(text: str) -> str:
    """Return a key like ``level_key``'s, but keep the letter case unless the level is a word.

    M, F, Y and N count as words. In a genotype such as ``Aa`` or ``A/a``, and in a code such as
    ``aB3x``, the case carries the meaning.
    """
    key = level_key(text)
    is_word = _WORD.search(key) and not (_GENOTYPE.fullmatch(key) or re.search("[a-z][A-Z]", text))
    return key if is_word else _tidied(text)


def value_key(value: Any) -> str | float:
    """Return the finite number that a value spells or, if it spells none, its ``level_key``."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    return number if math.isfinite(number) else level_key(str(value))


def usual_spellings(counts: Mapping[str, int], name: Hashable) -> tuple[dict[str, str], str | None]:
    """Map each spelling in a column to the commonest spelling of the same level.

    The second result is a note for the user on what was merged, or ``None`` if nothing was.
    """
    keys = {text: spelling_key(text) for text in counts}
    commonest = {keys[text]: text for text in sorted(counts, key=lambda t: (counts[t], t))}
    usual = {text: commonest[key] for text, key in keys.items()}
    merged = [f"{old!r} ({counts[old]}) as {new!r}" for old, new in usual.items() if old != new]
    shown = ", ".join(merged[:_MERGES_SHOWN]) + ", ..." * (len(merged) > _MERGES_SHOWN)
    note = f"Merged spellings in {name!r}: {shown}. A categorical column keeps them apart."
    return usual, note if merged else None


def name_key(name: Any) -> str:
    """Return a key for a column's name, under which ``Pack years`` matches ``pack_years``."""
    return level_key(str(name).replace("_", " "))


class Spellings:
    """Finds known names or values from what a user typed. An exact match comes first."""

    def __init__(self, known: Iterable[Hashable], key: Any = name_key) -> None:
        self.known: dict[Any, None] = dict.fromkeys(known)
        self.key = key
        self.alike: dict[Hashable, list[Any]] = {}
        for name in self.known:
            self.alike.setdefault(key(name), []).append(name)

    def find(self, typed: Hashable) -> Any:
        """Return the known name that is meant, or ``None``. An ambiguous spelling is refused."""
        if typed in self.known:
            return typed
        alike = self.alike.get(self.key(typed), [None])
        if len(alike) > 1:
            raise InputError(f"{typed!r} could be any of {listing(alike)}. Spell it exactly.")
        return alike[0]

    def each(self, given: Any) -> list[Any]:
        """Return the known name for each one given. An unknown name stays as it was typed.

        An item may hold several names with commas between them, and a name may itself have a comma.
        """
        names = []
        for item in as_list(given):
            parts = item.split(",") if isinstance(item, str) else [item]
            while parts:
                name, used = self._longest(parts)
                names.append(name)
                del parts[:used]
        return [name for name in names if name != ""]

    def _longest(self, parts: list[Any]) -> tuple[Any, int]:
        """Return the longest known name that starts ``parts``, and how many parts it takes."""
        for count in range(min(len(parts), _MOST_COMMA_PARTS), 1, -1):
            if (name := self.find(",".join(parts[:count]).strip())) is not None:
                return name, count
        typed = parts[0].strip() if isinstance(parts[0], str) else parts[0]
        return (typed if (name := self.find(typed)) is None else name), 1


def as_list(given: Any) -> list[Any]:
    """Return ``None``, one value or several as a list. A string is one value."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
