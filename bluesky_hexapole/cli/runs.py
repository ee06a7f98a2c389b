"""Naming a stored run on the command line."""

import re
from typing import Any


def find_run(db: Any, word: str) -> Any:
    """By scan id, by counting back from -1, or by the start of a uid."""
    try:
        return db[int(word)]
    except ValueError, LookupError:
        # The start of a uid can be all digits, but a short number is surely a scan id.
        if re.fullmatch(r"-\d+|\d{1,5}", word):
            raise
        return db[word]
