"""Derives the tables of brokerd/tables/unicode14.py from the running Python's Unicode data."""

import sys
import unicodedata

CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1)]


def ranges(codes, step=1):
    found = []
    for code in codes:
        if found and found[-1][1] + step == code:
            found[-1][1] = code
        else:
            found.append([code, code])
    return found


def spelled(first, last):
    return f"{first:X}" if first == last else f"{first:X}-{last:X}"


def where(test):
    return [spelled(*one) for one in ranges(ord(c) for c in CHARACTERS if test(c))]


def lower_cases():
    by_distance = {}
    for c in CHARACTERS:
        if c.lower() != c and len(c.lower()) == 1:
            by_distance.setdefault(ord(c.lower()) - ord(c), []).append(ord(c))
    return [
        f"{spelled(first, last)}:{first + distance:X}"
        for distance, codes in by_distance.items()
        for first, last in ranges(codes, 2 if distance == 1 else 1)
    ]


def is_cased(c):
    """Python shows these two properties only in how it lowers a sigma."""
    return f"{c}\u03a3".lower()[-1] == "\u03c2"


def is_case_ignorable(c):
    return not is_cased(c) and f"a{c}\u03a3".lower()[-1] == "\u03c2"


def is_normalised(c):
    return unicodedata.combining(c) or unicodedata.normalize("NFD", c) != c


def tables():
    return {
        "LOWER": lower_cases(),
        "CASED": where(is_cased),
        "CASE_IGNORABLE": where(is_case_ignorable),
        "DECOMPOSED_OR_COMBINING": where(is_normalised),
    }
