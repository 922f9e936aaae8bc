"""Masking rules for card numbers and IBANs, validated by their check digits."""

import re

import phonenumbers

from pipelines.mining.masking.rule import Candidate, Rule, compile_verbose, extract_digits

# By first digits and length: Visa, Mastercard, Mir, Discover, UnionPay and JCB; American Express; Diners Club.
_ISSUER_FORMAT = re.compile(r"(?:[456]\d|2[2-7]|35)\d{14}|(?:4\d|62)\d{17}|3[47]\d{13}|3[068]\d{12}")
_CARD_KEYWORD = compile_verbose(r"(?: \b(?:card|visa|mastercard|amex|cc)\b | 卡号 | カード ) \D{0,20}$")
_NON_CARD_LABEL = compile_verbose(
    r"\b(?:id|imei|order|tracking|serial|seed|hash|slot|amount|value) (?:\ number)? (?:\ is)? \W{0,4}$"
)


def _is_card(candidate: Candidate) -> bool:
    digits = extract_digits(candidate.text)
    if len(digits) in (15, 16) and _CARD_KEYWORD.search(candidate.before):  # A mistyped number is still sensitive.
        return True
    doubled = "".join(str(int(digit) * (1 + index % 2)) for index, digit in enumerate(reversed(digits)))
    passes_luhn = sum(map(int, doubled)) % 10 == 0
    is_non_card = digits.endswith("0000") or (candidate.text == digits and _NON_CARD_LABEL.search(candidate.before))
    return passes_luhn and bool(_ISSUER_FORMAT.fullmatch(digits)) and not is_non_card


def _is_iban(candidate: Candidate) -> bool:
    code = re.sub(r"\W", "", candidate.text).upper()
    if not (15 <= len(code) <= 34 and code[:2] in phonenumbers.SUPPORTED_REGIONS and len(extract_digits(code)) >= 8):
        return False
    if re.fullmatch("[0-9a-f]{24,}", candidate.text):  # A hash; one in 97 of those that start "de" or "be" would pass.
        return False
    return int("".join(str(int(letter, 36)) for letter in code[4:] + code[:4])) % 97 == 1


RULES = (
    Rule(
        "<iban>",
        r"\b[A-Za-z]{2}\d\d[ -]?(?:[A-Za-z]{4}[ -]?\w\w|\d\d|[A-Za-z]\d)",
        r"(?<![\w/]) [A-Za-z]{2}\d\d (?: [^\W_]{11,30} | (?:[ -][^\W_]{1,12}){1,8} ) \b",
        _is_iban,
        grouped=True,
    ),
    Rule(
        "<card>",
        r"\d{4}\W*\d{4,}\W*\d{4}",
        r"""(?<![\w/+$£€-]) (?<!\d[.,])
        (?: \d{4} (?P<gap>[ .‑–-]|\ -\ |\ \ )
            (?: \d{4} (?P=gap) \d{4} (?P=gap) \d{3,4} (?:(?P=gap)\d{3})? | \d{6} (?P=gap) \d{4,5} )
          | \d{14,16} | 62\d{17} ) (?!\w|[.-]\d)""",
        _is_card,
        grouped=True,
    ),
)
