"""Matching names as people type them, and listing them in messages."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable


def tidy(name: str) -> str:
    """A column's name on one line, with its accents stored in one way."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def loose(name: str) -> str:
    """A name without what people vary freely: letter case, spaces against underscores, and single quotes."""
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    return re.sub(r"[\s_]+", "_", name[1:-1] if len(name) > 2 and name[0] == name[-1] == "'" else name)


def words(name: str) -> str:
    """A name as words in lower case: 'patientID' and 'Patient_id' are both 'patient id'."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def match(wanted: Collection[str], among: Collection[str]) -> dict[str, str]:
    """Pair each wanted name with its spelling in `among`: the same one, or else the only loose match."""
    exact = set(wanted) & set(among)
    spare = defaultdict(list)
    for name in among:
        if name not in exact:
            spare[loose(name)].append(name)
    pairs = {}
    for name in wanted:
        if name in exact:
            pairs[name] = name
        elif len(spare[loose(name)]) == 1:
            pairs[name] = spare[loose(name)].pop()
    return pairs


def lookalikes(names: Iterable[str]) -> list[str]:
    """The names that differ from another only loosely, or by a full stop at the end."""
    essence = {name: loose(name).rstrip(".") for name in names}
    spellings = Counter(essence.values())
    return sorted(name for name in essence if spellings[essence[name]] > 1)


def did_you_mean(name: str, among: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no name is close."""
    spelling = {loose(candidate): candidate for candidate in among}
    close = difflib.get_close_matches(loose(name), spelling, n=1)
    return f" Did you mean {spelling[close[0]]!r}?" if close else ""


def listing(names: Iterable[str], limit: int = 8) -> str:
    quoted = [repr(name if len(name) <= 60 else name[:57] + "...") for name in names]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more
