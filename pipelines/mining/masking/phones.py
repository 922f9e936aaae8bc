"""Masking rules for phone numbers, detected by country code, by a distinctive format, or by context keywords."""

import re

import phonenumbers

from pipelines.mining.masking.rule import Candidate, Rule, compile_verbose, extract_digits

# Seven digits that are not in the middle of a word or a link.
_PREFILTER = r"(?:^|[^\w/=.-]|(?:^|\W)[=.-]|[A-Za-z]\.|(?i:phone|tel|mobile|fax|number)=|wa\.me/)\d(?:[^\w,]*\d){6}"
_DASH = "‐‑‒–—−ー-"
_GAP = rf"(?:[ ]?[./·{_DASH}][ ]?|[ ]{{1,2}})"
_NEXT_DIGIT = rf"(?:(?:[)）]{_GAP}?[(（]?|[ {_DASH}]?[(（]|{_GAP})?\d)"
_START = rf"(?<![\w$£€¥+]) (?<![\w][{_DASH}](?=\d)) (?<!\d\.) (?:(?<![a-z/]/)|(?<=wa\.me/))"
_END = r"(?:,?[ ]?(?i:x|ext\.?[ ]?)\d{1,5})? (?![\w%]|[.:-]\d|,\d{1,3}+(?![ .-]?\d))"

# The most populous countries that dial 0 before an area code.
_TRUNK_PREFIX_REGIONS = ("GB", "FR", "DE", "IN", "JP", "AU", "CN", "KR", "ID", "PK", "NG", "TR", "PH", "ZA", "IT", "NL")

_PHONE = r"""(?:tele|cell)?phone|tel|ph|mobile?|mob|cell|fax|landline|(?:hot|help)line|whats?app|viber|sms
    |tel[eé]fono?|téléphone|tél|telefone|celular|móvil|handy|portable
    |(?:mi|meu)[ ]número|mon[ ]numéro|meine[ ]nummer|(?:my|his|her|our|their|contact)[ ](?:new[ ])?(?:number|no|\#)"""
_CALL = r"call(?:s|ed|ing)?|ring|hit[ ]me[ ]up|hmu|dial(?:l?ed)?|ll[aá]m[ae]\w*|appel\w+|ruf\w*|ligue"
_FILLER = r"""me|us|him|her|them|at|on|is|was|(?:it)?'?s|to|or|and|number|no|nr|now|back|directly|anytime
    |from|es|al|est|moi|au|ist|mich|unter"""
_KEYWORD_BEFORE = compile_verbose(
    rf"""(?: \b(?:{_PHONE}|{_CALL}|text|txt|contact|(?:reach(?:ed)?|message)(?=(?:[ ][a-z]+)?[ ](?:at|on))) | <phone> )
            (?: [^a-z.?!]|\.(?![ ][a-z]) | \b(?:{_FILLER})\b )*+ $
    | \b(?:{_PHONE}|{_CALL})\b [^.?!\d]{{0,30}} \b(?:at|on|number[ ]is):?[ ]$
    | \bwa\.me/$ | \b(?:phone|contact)[ _]?number [^.?!\d]{{0,30}} $
    | (?:电话|電話|手机|手機|携帯|致电|拨打|联系|聯絡|連絡|微信
        |전화|연락|[Тт]елефон|[Тт]ел\.|звони|هاتف|फ़?ोन|☎|📞|📱) [^\d。.]{{0,12}} $"""
)
_KEYWORD_AFTER = compile_verbose(rf"[ ](?:is[ ]|\() (?:my[ ])? (?:{_PHONE})\b | [^ -~]{{0,4}}(?:电话|電話)")
_NON_PHONE_LABEL = compile_verbose(
    r"""(?: \b(?:isbn(?:-?1[03])?|issn|asin|doi|ean|upc|sku|id|order|invoice|parcel|tracking|serial|part|model
                |patent|version|zip|(?<!on[ ]your[ ])(?<!on[ ]the[ ])(?<!on[ ]my[ ])account)
            (?:[ ](?:number|no\.?|code))? (?:[ ]is)? [ :\#"']{0,3} | [?&](?!phone|tel)\w+= | [a-z\d]/\d+/ )$"""
)
_UNIT_AFTER = compile_verbose(
    r"""[ ]?(?:[€$£元円]|(?:[kmg]i?b|bytes|bits|ms|seconds|times|people|users|points|rows|lines|words|characters
        |dollars|euros|usd|eur|km|miles|years|pixels|px)\b)"""
)
_HOUR_OR_YEAR = r"(?:(?:[01]?\d|2[0-4])\.?(?:00|15|30|45)|(?:1[5-9]|20)\d\d)"
_DATE_OR_HOURS = compile_verbose(
    rf"""(?: \d\d?[ ./-]\d\d?[ ./-](?:19|20)\d\d | (?:19|20)\d\d[ ./-][01]?\d[ ./-][0-3]?\d
           | [01]\d[./-][0-3]\d[./-]\d\d(?=[ ]) ) \b
    | {_HOUR_OR_YEAR} {_GAP} (?=[\d.]{{4}}) {_HOUR_OR_YEAR} (?:$|[ /]+\d+[{_DASH}])"""
)


def _is_valid(number: str, *regions: str | None) -> bool:
    return any((parsed := _parse_number(number, region)) and phonenumbers.is_valid_number(parsed) for region in regions)


def _parse_number(number: str, region: str | None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return None


def _has_phone_keyword(candidate: Candidate) -> bool:
    return bool(_KEYWORD_BEFORE.search(candidate.before) or _KEYWORD_AFTER.match(candidate.after))


def _is_non_phone(candidate: Candidate) -> bool:
    return bool(
        _NON_PHONE_LABEL.search(candidate.before)
        or _UNIT_AFTER.match(candidate.after)
        or _DATE_OR_HOURS.match(candidate.text)
    )


def _is_international(candidate: Candidate) -> bool:
    number = re.sub(r"^\(?(?:00|011)", "+", candidate.text)
    parsed = _parse_number(number, None)
    if not parsed or _is_non_phone(candidate) or re.fullmatch(r"\+\d{1,3}(?:[ .]\d{3})*[ .]000", number):
        return False
    is_addend = re.search(r"[\w)]$", candidate.before, re.ASCII) or re.fullmatch(r"\+ \d+|\+\d{,9}", number)
    if (
        number != candidate.text or is_addend or re.fullmatch(r"\+\d+\.\d+", number)
    ):  # May be padding, a sum or a latitude.
        return phonenumbers.is_valid_number(parsed) and (len(number.split()) > 2 or _has_phone_keyword(candidate))
    # Numbers may be fictional and numbering plans change, so a possible length suffices unless a prefix is valid.
    return phonenumbers.is_valid_number(parsed) or (
        phonenumbers.is_possible_number_with_reason(parsed) == phonenumbers.ValidationResult.IS_POSSIBLE
        and not _is_valid(number.rpartition(" ")[0], None)
    )


def _has_phone_format(candidate: Candidate) -> bool:
    if _is_non_phone(candidate):
        return False
    if re.fullmatch(r"[\d ]+|\d+\D+\d+", candidate.text):  # Lists and ranges have this format too.
        is_in_list = re.search(r"\d $", candidate.before) or re.match(r" \d", candidate.after)
        is_round = all(group.endswith("0") for group in re.findall(r"\d+", candidate.text))
        return _has_phone_keyword(candidate) or (not (is_in_list or is_round) and _is_valid(candidate.text, "US", "CN"))
    return True


def _is_national(candidate: Candidate) -> bool:
    digits, groups = extract_digits(candidate.text), re.findall(r"\d+", candidate.text)
    if not 9 <= len(digits) <= 13 or set(digits) <= {"0", "1"} or _is_non_phone(candidate):
        return False
    is_list = len(groups) > 4 and (groups == sorted(groups) or re.match(r" \d", candidate.after) or len(digits) != 10)
    is_isbn = len(digits) == 10 and sum(position * int(digit) for position, digit in enumerate(digits, 1)) % 11 == 0
    is_code = (len(groups) == 1 and (is_isbn or len(digits) not in (10, 11))) or re.fullmatch(
        r"\d{5}-\d{4}", candidate.text
    )
    return not (is_list or is_code or re.search(r"\d[ :,]$|=[ ]?$", candidate.before)) and _is_valid(
        digits, *_TRUNK_PREFIX_REGIONS
    )


def _is_phone_by_context(candidate: Candidate) -> bool:
    digits = extract_digits(candidate.text)
    if not 7 <= len(digits) <= 15 or _is_non_phone(candidate):
        return False
    is_chinese_mobile = re.fullmatch(r"1[3-9]\d{9}", candidate.text) and re.search(
        "[一-鿿][ ：:，]?$", candidate.before
    )
    is_quantity = re.fullmatch(
        r"\d+\.\d{1,2}|\d\.\d+|\d+0000|\d{1,3}(?:[ .]\d{3})*[ .]000|\d+00\D\d+00", candidate.text
    ) or ((int(digits) + 1).bit_count() == 1 or int(digits).bit_count() == 1)
    is_local = re.fullmatch(r"[2-9]\d{2,3}(?:[ -]| - )\d{4}", candidate.text) and re.search(
        r"\bnumber\b(?! of)", candidate.before
    )
    return not is_quantity and bool(is_chinese_mobile or is_local or _has_phone_keyword(candidate))


RULES = (
    Rule(
        "<phone>",
        _PREFILTER,
        rf"(?<![\d+]) (?: \((?=\+\d+\))\+ | \+[ ]?\(? | {_START} (?:00|011)[ ]? ) [1-9] {_NEXT_DIGIT}{{6,16}} {_END}",
        _is_international,
        grouped=True,
    ),
    Rule(
        "<phone>",
        _PREFILTER,
        rf"""{_START}
        (?: (?:1{_GAP}?|8[ ](?=\())? (?: [(（]\d{{3}}[)）]{_GAP}? | \d{{3}}{_GAP} )
            \d{{3}}{_GAP}?\d{{4}}                                                    # (202) 555-0143
          | [(（]\d\d[)）][ ]? \d{{4,5}}{_GAP}\d{{4}}                                  # (11) 91234-5678
          | 1[3-9]\d{_GAP}\d{{4}}{_GAP}\d{{4}}                                       # 138 0013 8000
          | (?:8{_GAP}?)? \(?\d{{3}}\)?{_GAP}\d{{3}}-\d\d-\d\d                       # 8 (912) 345-67-89
        ) {_END}""",
        _has_phone_format,
    ),
    Rule("<phone>", _PREFILTER, rf"{_START} [(（]?0[1-9] {_NEXT_DIGIT}{{7,11}} {_END}", _is_national, grouped=True),
    Rule(
        "<phone>",
        _PREFILTER,
        rf"{_START} (?:\+|[(（](?=[\d-]{{1,6}}[)）]))? \d {_NEXT_DIGIT}{{6,14}} {_END}",
        _is_phone_by_context,
    ),
)
