"""One date or one clock time, in the ways that people and programs write them."""

import re
import unicodedata
from datetime import date

_MONTH_NAMES = [
    "january januar janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz mars marzo marco maart mrz mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
]
_MONTHS_IN = {"m": 1, "q": 3, "qtr": 3, "quarter": 3, "h": 6, "s": 6}
_PART_WORDS = {
    word: kind
    for kind, words in {
        "number": [""],
        "quarter": ["q", "qtr", "quarter"],
        "month": ["m", "mo", "month"],
        "week": ["w", "wk", "week", "kw"],
        "day": ["d", "day"],
        "hour": ["h", "he", "hr", "hour"],
    }.items()
    for word in words
}
_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4}
_ZONE_HOURS |= {"mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONE = rf"(?:utc|gmt)? ?[+-]\d\d(?::?\d\d)?|{'|'.join(_ZONE_HOURS)}"
_HALF = r"[ap]\.? ?m\.?"
# The date, then the clock time. The pattern is for polars, and sees lower-case text.
DATE_AND_CLOCK = (
    r"^(.*?\d)(?:t|,? |_| at | - )"
    rf"((?:\d\d?[:.h]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?: ?{_HALF})?|\d\d? ?{_HALF})"
    rf"(?: ?(?:{_ZONE}))?)$"
)
_CLOCK = re.compile(
    r"(\d\d?)(?:[:.h](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?|h)?"
    rf"(?: ?({_HALF}))?(?: ?({_ZONE}))?"
)
# As in POSIX, 69 is 1969 and 68 is 2068.
_CENTURY_PIVOT = 69


def month_number(word: str) -> int | None:
    """The month that a name or an abbreviation means, in the main Western European languages."""
    plain = unicodedata.normalize("NFKD", word).encode("ascii", "ignore").decode().rstrip(".")
    months = [
        number
        for number, names in enumerate(_MONTH_NAMES, 1)
        if len(plain) >= 3 and any(name.startswith(plain) for name in names.split())
    ]
    return months[0] if len(months) == 1 else None


def parse_part(text: str, *, within_year: bool) -> tuple[str, int] | None:
    """The kind and number of a part of a time, such as `Mar`, `Q1`, `Hour 7`, `Mon` or `14:30`.

    Bare digits are of the kind "number". A weekday counts from Monday at 0, and a clock time in
    minutes. `H1` is a half `within_year`, and otherwise an hour.
    """
    plain = " ".join(text.lower().split()).removeprefix("1899-12-31 ")
    if match := re.fullmatch(r"([a-z]*)[ ._]*(\d{1,3})", plain):
        kind = "half" if within_year and match[1] in ("h", "s") else _PART_WORDS.get(match[1])
        return (kind, int(match[2])) if kind else None
    if match := re.match(r"(\d\d?):(\d\d)", plain):
        return "clock", int(match[1]) * 60 + int(match[2])
    for number, name in enumerate(_WEEKDAY_NAMES):
        if len(plain) >= 3 and name.startswith(plain.rstrip(".")):
            return "weekday", number
    month = month_number(plain)
    return ("month", month) if month else None


def months_in(text: str) -> int | None:
    """How many months a year, half, quarter or month has, as in `1988 Q1`. None for other text."""
    plain = text.strip().lower()
    words, numbers = re.findall(r"[^\W\d_]+", plain), re.findall(r"\d+", plain)
    if len(numbers) > 2 or re.fullmatch(r"\d{5,}", plain) or not parse_date(plain, True):
        return None
    if not words:
        return 12 if len(numbers) == 1 else 1
    return _MONTHS_IN.get(words[0], 1 if len(numbers) == 1 else None)


def parse_date(text: str, dayfirst: bool) -> date | None:
    """The first day of the date, week, month, quarter, half or year that lower-case text names."""
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b|\bde\b|[年月日]", " ", _WEEKDAY.sub("", text))
    parts = re.findall(r"\d+|[^\W\d_]+", words)
    if re.search(r"[^\w\s/.,:'-]|^-", words) or any(len(part) > 10 for part in parts):
        return None
    # Y is a year in full, n a short number, and a a word.
    shape = "".join(
        "a" if not p.isdecimal() else {1: "n", 2: "n", 4: "Y"}.get(len(p), "?") for p in parts
    )
    numbers = [int(part) for part in parts if part.isdecimal()]
    word = next((part for part in parts if not part.isdecimal()), "")
    try:
        if shape == "an" and not re.search(r"[-/']\d\d$", text):
            return None  # Jan-24 is a month, but Jan 24 may be a day.
        if word:
            return _worded_date(shape, word, numbers)
        if shape in ("Y", "Yn", "Ynn"):
            return date(*[*numbers, 1, 1][:3])
        if shape == "nY":
            return date(numbers[1], numbers[0], 1)
        if shape in ("nnY", "nnn") and ":" not in text:
            day, month = numbers[:2] if dayfirst else numbers[1::-1]
            return date(numbers[2] if shape == "nnY" else _full_year(numbers[2]), month, day)
        return date.fromisoformat(text) if len(text) == 8 else None
    except ValueError:
        return None


def _worded_date(shape: str, word: str, numbers: list[int]) -> date | None:
    if word in (*_MONTHS_IN, "w", "wk", "week", "kw") and shape in ("Yan", "anY", "naY"):
        year, number = numbers if shape == "Yan" else numbers[::-1]
        if word in _MONTHS_IN:
            return date(year, (number - 1) * _MONTHS_IN[word] + 1, 1)
        return date.fromisocalendar(year, number, 1)
    month = month_number(word)
    if month is None:
        return None
    if shape in ("Ya", "aY"):
        return date(numbers[0], month, 1)
    if shape in ("naY", "anY", "Yan"):
        day, year = numbers[::-1] if shape == "Yan" else numbers
        return date(year, month, day)
    if shape in ("nan", "ann"):
        return date(_full_year(numbers[1]), month, numbers[0])
    return date(_full_year(numbers[0]), month, 1) if shape == "an" else None


def _full_year(year: int) -> int:
    return year + (1900 if year >= _CENTURY_PIVOT else 2000)


def parse_clock(text: str) -> tuple[int, int | None] | None:
    """Microseconds since midnight, and the offset from UTC in seconds if one is given."""
    match = _CLOCK.fullmatch(text)
    if match is None:
        return None
    hour, minute = int(match[1]), int(match[2] or 0)
    second = float((match[3] or "0").replace(",", "."))
    if half := match[4]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if half.startswith("p") else 0)
    elapsed = hour * 3600 + minute * 60 + second
    if minute > 59 or second >= 61 or elapsed > 86_400:
        return None
    return round(elapsed * 1e6), _offset(match[5]) if match[5] else None


def _offset(zone: str) -> int:
    if zone in _ZONE_HOURS:
        return _ZONE_HOURS[zone] * 3600
    digits = re.sub(r"\D", "", zone)
    return (int(digits[:2]) * 3600 + int(digits[2:] or 0) * 60) * (-1 if "-" in zone else 1)
