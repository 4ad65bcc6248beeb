"""FORMAT, with the format strings of the .NET Framework. One that is not valid gives NULL."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple

from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.values import casts, dates, types, units
from brokerd.sql.values.operators import Signature, bad_argument
from brokerd.sql.values.types import MESSAGE, Type


class _Culture(NamedTuple):
    patterns: str  # for the formats d, D, t, T, M and Y, with bars between
    currency: tuple[str, str]  # the forms of a positive and a negative amount
    percent: str = "{}%"
    point: str = "."
    comma: str = ","
    slash: str = "/"
    months: list[str] = dates.MONTHS
    weekdays: list[str] = dates.WEEKDAYS
    short_weekday: int = 3
    halves: tuple[str, str] = ("AM", "PM")
    era: str = "A.D."


_INVARIANT = _Culture(
    "MM/dd/yyyy|dddd, dd MMMM yyyy|HH:mm|HH:mm:ss|MMMM dd|yyyy MMMM", ("¤{}", "(¤{})"), "{} %"
)
_CULTURES = {
    "": _INVARIANT,
    "iv": _INVARIANT,
    "en-us": _Culture(
        "M/d/yyyy|dddd, MMMM d, yyyy|h:mm tt|h:mm:ss tt|MMMM d|MMMM yyyy", ("${}", "(${})")
    ),
    "en-gb": _Culture("dd/MM/yyyy|dd MMMM yyyy|HH:mm|HH:mm:ss|d MMMM|MMMM yyyy", ("£{}", "-£{}")),
    "de-de": _Culture(
        "dd.MM.yyyy|dddd, d. MMMM yyyy|HH:mm|HH:mm:ss|d. MMMM|MMMM yyyy",
        ("{} €", "-{} €"),
        "{} %",
        point=",",
        comma=".",
        slash=".",
        months=(
            "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
        ).split(),
        weekdays="Sonntag Montag Dienstag Mittwoch Donnerstag Freitag Samstag".split(),
        short_weekday=2,
        halves=("", ""),
        era="n. Chr.",
    ),
}

_WIDE = Context(prec=20_000, rounding=ROUND_HALF_UP)  # a format can shift a number this far
_STANDARD = re.compile(r"([A-Za-z])([0-9]{0,2})")
_OF_NUMBER = re.compile(r"""'[^']*+'?|"[^"]*+"?|\\.?|[eE][-+]?0++|.""", re.S)
_OF_DATE = re.compile(
    r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|\\.?|%.?|([dfFghHmMstyz])\1*+|.""", re.S
)
_ESCAPED = re.compile(r"\\(.)", re.S)
_FIXED_DATES = {
    "o": "yyyy-MM-ddTHH:mm:ss.fffffffK",
    "r": "ddd, dd MMM yyyy HH:mm:ss 'GMT'",
    "s": "yyyy-MM-ddTHH:mm:ss",
    "u": "yyyy-MM-dd HH:mm:ssZ",
}
#: Which of a culture's patterns each standard format joins.
_DATE_PARTS = dict(zip("dDtTmMyYfFgG", "0 1 2 3 4 4 5 5 12 13 02 03".split(), strict=True))


class _NotValid(Exception):
    pass


def signature(kind: Type, *others: Type) -> Signature:
    if kind.family not in (*types.NUMBERS, "time") or kind.name == "bit":
        raise bad_argument(kind, 1, "format")
    for place, other in enumerate(others, 2):
        if other.family not in ("text", "null"):
            raise bad_argument(other, place, "format")
    write = _span if kind.name == "time" else _date if kind.family == "time" else _number

    def apply(value: Any, form: str | None, name: str | None = "en-US") -> str | None:
        if name is None:
            raise SqlError(9818, "The culture parameter 'NULL' is not supported.")
        if (culture := _CULTURES.get(name.lower())) is None:
            cure = "Use en-US, en-GB, de-DE, or iv for the invariant culture."
            raise unsupported(f"the culture '{name}'", instead=cure)
        try:
            if value is None:
                return None
            return units.cut(write(value, kind, form or "", culture), MESSAGE.size)
        except _NotValid:
            return None

    return Signature((kind, *[MESSAGE] * len(others)), MESSAGE, apply, True)


# Numbers


def _rounded(number: Decimal, places: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), context=_WIDE)


def _significant(number: Decimal, digits: int) -> Decimal:
    return Context(prec=digits, rounding=ROUND_HALF_UP).plus(number)


def _number(value: Any, kind: Type, form: str, culture: _Culture) -> str:
    number, usual = Decimal(value), {"float": 15, "real": 7}.get(kind.name)
    standard = _STANDARD.fullmatch(form or "G")
    if standard is None:
        return _custom(_significant(number, usual) if usual else number, form, culture)
    letter, count = standard[1].upper(), int(standard[2]) if standard[2] else None
    if letter in "DX":
        if kind.family != "integer":
            raise _NotValid
        if letter == "D":
            return "-" * (number < 0) + str(abs(value)).zfill(count or 0)
        return format(value % 256 ** casts.WIDTHS[kind.name], standard[1]).zfill(count or 0)
    if usual:  # a float has its last two digits only when they are asked for
        if letter == "R":
            back = casts.converter(types.FLOAT, kind)(float(_significant(number, usual)))
            letter, count = "G", usual if back == value else usual + 2
        wants_all = letter in "EG" and (count or 0) + (letter == "E") > usual
        number = _significant(number, usual + 2 * wants_all)
    marks = {ord("."): culture.point, ord(","): culture.comma}
    e = "e" if standard[1].islower() else "E"
    if letter == "E":
        return _scientific(number, 6 if count is None else count, e, 3).translate(marks)
    if letter == "G":
        return _general(number, count or usual, e).translate(marks)
    if letter not in "CFNP":
        raise _NotValid
    number = _rounded(number.scaleb(2 * (letter == "P"), _WIDE), 2 if count is None else count)
    digits = format(number.copy_abs(), "f" if letter == "F" else ",f").translate(marks)
    if letter == "C":
        return culture.currency[number < 0].format(digits)
    return "-" * (number < 0) + (culture.percent.format(digits) if letter == "P" else digits)


def _scientific(number: Decimal, places: int, e: str, width: int) -> str:
    number = _significant(number, places + 1)
    power = number.adjusted() if number else 0
    return f"{_rounded(number.scaleb(-power, _WIDE), places):f}{e}{power:+0{width + 1}}"


def _general(number: Decimal, digits: int | None, e: str) -> str:
    if digits is None:
        return f"{number:f}"
    number = _significant(number, digits).normalize(_WIDE)
    if -5 < number.adjusted() < digits:
        return f"{number:f}"
    return _scientific(number, len(number.as_tuple().digits) - 1, e, 2)


def _custom(number: Decimal, form: str, culture: _Culture) -> str:
    """Its sections are for positive numbers, negative ones and zero."""
    sections: list[list[str]] = [[]]
    for token in _OF_NUMBER.findall(form):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    first, negative, zero = [*sections, [], []][:3]
    chosen = negative if number < 0 and negative else first
    text, is_zero = _section(number.copy_abs(), chosen, culture)
    if is_zero:
        return _section(Decimal(0), zero or first, culture)[0]
    return "-" * (number < 0 and chosen is first) + text


def _section(number: Decimal, tokens: list[str], culture: _Culture) -> tuple[str, bool]:
    """The text, and whether the number was rounded to zero."""
    powers = [n for n, token in enumerate(tokens) if token[0] in "eE" and token[1:]]
    places = [n for n, token in enumerate(tokens) if token in ("0", "#")]
    if powers and (powers[1:] or not places or places[-1] > powers[0]):
        raise unsupported("a format for FORMAT with digits after its exponent")
    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = [n for n in places if n < point], [n for n in places if n > point]
    commas = [n for n in range(before[0], point) if tokens[n] == ","] if before else []
    scalings = sum(n > before[-1] for n in commas)
    shift = 2 * tokens.count("%") + 3 * (tokens.count("‰") - scalings)
    number, power = number.scaleb(shift, _WIDE), 0
    if powers and number:
        number = _significant(number, len(places))
        power = number.adjusted() + 1 - len(before)
    number = _rounded(number.scaleb(-power, _WIDE), len(after))
    whole, _, fraction = f"{number:f}".partition(".")
    whole = whole.lstrip("0").zfill(len("".join(tokens[n] for n in before).lstrip("#")))
    least = len("".join(tokens[n] for n in after).rstrip("#"))
    fraction = fraction.rstrip("0").ljust(least, "0")
    digits = [
        digit + culture.comma * (len(commas) > scalings and n > 0 and n % 3 == 0)
        for n, digit in enumerate(reversed(whole))
    ]
    written = dict(zip(reversed(before), digits, strict=False))
    written.update(zip(after, fraction, strict=False))
    written[point] = culture.point * bool(fraction)
    start = before[0] if before else point  # it takes the digits that have no place of their own
    written[start] = "".join(reversed(digits[len(before) :])) + written.get(start, "")
    for n in powers:
        sign = "-" if power < 0 else "+" * ("+" in tokens[n])
        written[n] = tokens[n][0] + sign + str(abs(power)).zfill(min(10, tokens[n].count("0")))
    return "".join(written.get(n, _literal(t)) for n, t in enumerate(tokens)), not number


def _literal(token: str) -> str:
    if token[0] in "'\"":
        return token[1:].removesuffix(token[0])
    return token[1:] if token[0] == "\\" else "" if token in "0#.," else token


# Dates and times


def _tokens(form: str) -> list[str]:
    """A percent sign only keeps a single letter from being a standard format."""
    tokens = [match[0] for match in _OF_DATE.finditer(form)]
    if {"%", "%%", "\\", "%'", '%"', "%\\"} & {*tokens}:
        raise _NotValid
    return [token.removeprefix("%") for token in tokens]


def _quoted(token: str) -> str | None:
    if token[0] not in "'\"":
        return token[1:] if token[0] == "\\" else None
    if token[-1] != token[0] or len(token) == 1:
        raise _NotValid
    return _ESCAPED.sub(r"\1", token[1:-1])


def _fraction(ticks: int, token: str) -> str:
    if len(token) > 7:
        raise _NotValid
    digits = f"{ticks % dates.SECOND:07}"[: len(token)]
    return digits if token[0] == "f" else digits.rstrip("0")


def _date(value: Any, kind: Type, form: str, culture: _Culture) -> str:
    ticks, offset = dates.split(value)
    has_offset = kind.name == "datetimeoffset"
    if len(form) <= 1:
        if form == "U":
            raise unsupported("the format U, which depends on the server's time zone")
        if form in ("r", "R", "u"):
            ticks = dates.utc(value)
        if fixed := _FIXED_DATES.get(form.lower() if form in "OR" else form):
            form, culture = fixed, _INVARIANT
        elif parts := _DATE_PARTS.get(form or "G"):
            zone = " zzz" * (has_offset and not form)
            form = " ".join(culture.patterns.split("|")[int(part)] for part in parts) + zone
        else:
            raise _NotValid
    text = ""
    for token in _tokens(form):
        if token[0] in "fF":
            digits = _fraction(ticks, token)
            text = text + digits if digits else text.removesuffix(".")
        elif token[0] in "zK" and has_offset:
            hours, minutes = divmod(abs(offset), 60)
            count = 3 if token == "K" else len(token)
            text += f"{'+-'[offset < 0]}{hours:0{min(count, 2)}}" + f":{minutes:02}" * (count > 2)
        elif token[0] == "z":
            raise unsupported(f"the format z for a {kind}", instead="Give a datetimeoffset.")
        elif token != "K":
            quoted = _quoted(token)
            text += _date_part(ticks, token, culture) if quoted is None else quoted
    return text


def _date_part(ticks: int, token: str, culture: _Culture) -> str:
    moment, letter, count = dates.moment_of(ticks), token[0], len(token)
    if letter == "y":
        return f"{moment.year % 100 if count <= 2 else moment.year:0{count}}"
    if letter == "M" and count > 2:
        month = culture.months[moment.month - 1]
        return month if count > 3 else "Mrz" if month == "März" else month[:3]
    if letter == "d" and count > 2:
        weekday = culture.weekdays[moment.isoweekday() % 7]
        return weekday if count > 3 else weekday[: culture.short_weekday]
    if letter == "t":
        return culture.halves[moment.hour >= 12][:count]
    hour = moment.hour
    numbers = (moment.month, moment.day, hour, hour % 12 or 12, moment.minute, moment.second)
    if letter in "MdHhms":
        return f"{numbers['MdHhms'.index(letter)]:0{min(count, 2)}}"
    return {"/": culture.slash, "g": culture.era}.get(letter, token)


def _span(value: Any, kind: Type, form: str, culture: _Culture) -> str:
    """.NET takes a time for a length of time, whose formats must escape all that is not a part."""
    ticks = value % dates.DAY
    if len(form) <= 1:
        point, has_fraction = "\\" + culture.point, ticks % dates.SECOND > 0
        if form in "ctT":
            form = r"hh\:mm\:ss" + r"\.fffffff" * has_fraction
        elif form == "g":
            form = r"h\:mm\:ss" + f"{point}FFFFFFF" * has_fraction
        elif form == "G":
            form = rf"d\:hh\:mm\:ss{point}fffffff"
        else:
            raise _NotValid
    text = ""
    for token in _tokens(form):
        if (quoted := _quoted(token)) is not None:
            text += quoted
        elif token[0] in "fF":
            text += _fraction(ticks, token)
        elif token[0] in "hms" and len(token) <= 2:
            text += _date_part(ticks, token.replace("h", "H"), culture)
        elif token[0] == "d" and len(token) <= 8:
            text += "0" * len(token)
        else:
            raise _NotValid
    return text
