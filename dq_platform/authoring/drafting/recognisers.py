"""Values that give a person away, whatever their column is called."""

import ipaddress
import re
from collections import Counter
from collections.abc import Callable

from stdnum import iban, luhn

_GIVEN_NAMES = (
    "adam ahmed alan alex ali alice amy ana andrew ann anna anne anthony barbara ben bob carlos carol charles chen "
    "chris daniel david elena elizabeth emily emma eva fatima george grace hannah hans helen ivan jack james jan jane "
    "jean jennifer jessica john jose joseph juan julia karen kate laura li linda lisa liam lucy luis maria marie mark "
    "mary matthew michael mohammed noah olivia omar patricia paul peter priya raj richard robert sam sara sarah sofia "
    "sophie stephen susan thomas tom wei william yuki"
).replace(" ", "|")
_STREET = "street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|close|court|ct|place|boulevard|blvd|terrace|square"


def _matching(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern).search


def _is_ip(text: str) -> bool:
    try:
        return bool(ipaddress.ip_address(text))
    except ValueError:
        return False


def _is_card(text: str) -> bool:
    digits = re.sub("[ -]", "", text)
    return bool(re.fullmatch("[2-6][0-9]{13,18}", digits) and luhn.is_valid(digits))


def _is_iban(text: str) -> bool:
    return bool(re.match("[A-Z]{2}[0-9]{2}[ A-Z0-9]{11}", text) and iban.is_valid(text, check_country=False))


PERSONAL: dict[str, tuple[Callable[[str], object], float]] = {
    "email addresses": (_matching(r"[\w.+-]@[\w-]+\.[\w.-]*[^\W\d]{2}"), 0),
    "IBANs": (_is_iban, 0),
    "national ids": (_matching(r"\b\d{3}-\d\d-\d{4}\b|^[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]$"), 0.2),
    # One long number in ten passes the check digit by chance.
    "card numbers": (_is_card, 0.5),
    "IP addresses": (_is_ip, 0.5),
    "phone numbers": (
        _matching(r"^(?:\+\d[\d ()-]{7,18}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}|0\d{2,4} \d{3,4} ?\d{3,4}|07\d{9})$"),
        0.3,
    ),
    "street addresses": (_matching(rf"(?i)^\d+\w?,? .*\b(?:{_STREET})\b|(?:straße|strasse|straat) \d"), 0.3),
    "people's names": (_matching(rf"(?i)^(?:mrs?|ms|miss|dr|{_GIVEN_NAMES})\.? \D+$|^\D+, (?:{_GIVEN_NAMES})$"), 0.15),
    "given names": (_matching(rf"(?i)^(?:{_GIVEN_NAMES})$"), 0.25),
}
"""A test for each kind, and the share of values above which a column is taken to hold it."""


def recognise(texts: list[str]) -> Counter[str]:
    """Counts the texts that look like each kind of personal data."""
    return Counter(kind for kind, (test, _) in PERSONAL.items() for text in texts if test(text))
