"""Masking rules for email addresses, usernames and IP addresses."""

import ipaddress
import re

from pipelines.mining.masking.rule import Candidate, Rule, compile_verbose

# Letters of scripts that separate words with spaces: Latin, Greek and Cyrillic.
_LETTER = "a-zA-ZÀ-ÖØ-öø-ɏͰ-ԯḀ-ỿ"
_AT = r"@|%40|%2540|&\#0?64;|(?i:[\[({<_] ?(?:at|@) ?[\])}>_])".replace(" ", "[ ]")
_DOT = r"(?:\.|%2[Ee]|[ ]?(?i:[\[({<_][ ]?(?:dot|\.)[ ]?[\])}>_])[ ]?|[ ](?i:dot|\.)[ ])"
_ATOM = rf"(?:(?!_(?i:at|dot)_)[{_LETTER}\d_+-]|%(?!40|2540))++"
_PROVIDER_NAMES = r"gmail|googlemail|hotmail|outlook|yahoo|icloud|aol|proton(?:mail)?|gmx|yandex|qq"

_EMAIL_PROVIDER = compile_verbose(rf"(?:{_PROVIDER_NAMES})\b")
# The names in the second alternative are also ordinary words or too short, so they need their top-level domain.
_PROVIDER_DOMAIN = compile_verbose(
    rf"""(?: {_AT} | [ ]at[ ] ) [ ]?
    (?: (?: {_PROVIDER_NAMES} | ymail | rocketmail | rediffmail | fastmail | tutanota | zohomail | btinternet | comcast
          | sbcglobal | wanadoo | t-online | naver | foxmail | seznam ) (?![a-z\d-])
      | (?: live{_DOT}(?:com|co{_DOT}uk|[a-z]{{2}}) | (?:msn|me|mac|mail|hey|zoho|163|126|sina){_DOT}com | pm{_DOT}me
          | (?:mail|ya){_DOT}ru | web{_DOT}de | (?:orange|free){_DOT}fr | libero{_DOT}it | (?:att|verizon){_DOT}net
        ) $ )"""
)
_ROLE_ADDRESS = compile_verbose(
    rf"""(?: help(?:desk)? | (?:tech|it)?[._-]?support
        | (?:customer|client)s?[._-]?(?:care|services?|support|relations) | info(?:rmation)?
        | contact(?:us)? | hello | [ei]nquir(?:y|ies) | office | team | reception | frontdesk | care
        | services? | servicedesk | sales | marketing | shop | store | orders? | returns? | refunds?
        | shipping | delivery | warranty | repairs? | claims | complaints | feedback | billing | accounts?
        | accounting | finance | invoices? | payments? | payroll | bookings? | reservations? | appointments
        | tickets | events | admissions | membership | partners(?:hips)? | press | media | news(?:letter)?
        | jobs | careers | recruit(?:ing|ment) | hr | it | legal | privacy | dpo | compliance | security
        | fraud | phishing | abuse | accessibility | admin | noc | (?:post|web|host)master
        | (?:no|do[._-]?not)[._-]?reply | unsubscribe | notifications? | alerts )
    (?: [ ]?(?:{_AT}) | [ ]at[ ] )"""
)
_COMMON_TLD = compile_verbose(r"com|org|net|edu|gov|info|biz|[a-z]{2}")
_FILE_EXTENSION = compile_verbose(
    r"png|jpe?g|gif|svg|webp|pdf|[jt]sx?|json|css|html?|txt|exe|service|socket|timer|local(?:domain)?"
)
_LOGIN_PREFIX = compile_verbose(
    r"(?: \b(?:ssh|sftp|ssh-copy-id|mosh) (?:[ ]-\w+(?:[ ][\w~/.]+)?)* [ ] | ://(?:[^\s/]*:[^\s/\w]*)? )$"
)
_PATH_OR_CALL = re.compile(r":(?:[~/]|[\w.-]+(?:/|\.git))|\((?!\w+\))")
_VERSION_OR_TYPE = re.compile(r"v?\d+\.\d|\dx\.|[A-Z]\w*\.[A-Z][a-z]{4}")  # vue@3.0-rc.one, a@2x.avif, c@Ledger.Context
_EMAIL_KEYWORD = compile_verbose(r"\b(?:e-?mail|mail|write|contact|reach|send|address)\b | (?:^|[(:\n][ ]*)$")
_EMAIL_LABEL = compile_verbose(r"mail (?:[ ](?:me|us|address))? (?::|[ ]is|(?<=me)[ ]at) [ ]$")
_NON_USERNAME = compile_verbose(
    r"""me|us|it|him|her|them|you|is|are|was|be|up|out|in|on|here|there|or|and|one|this|that|more|look|online|available
    |works?|working|e?-?mails?|accounts?|address(?:es)?|people|guys|team|someone|over|back|listed|posted|found|\w+\.js"""
)

_VERSION_PREFIX = compile_verbose(
    r"""(?: \b(?:v|ver|versions?|build|release|patch|firmware|kernel|driver|section|clause
                |chapter|(?:up|down)(?:dat|grad)e[ds]?)
            (?:[ ](?:is|was|to|from|of|number))? \W{1,3}
          | [<>^~]=[ ]? | [a-z] (?:[ ]?[<>][ ]?|==) | (?<![\w./-])[a-z]+/ )$"""
)
_VERSION_NUMBER = re.compile(
    r"(?!8\.8\.[48]\.|(\d)\.\1\.\1\.\1$)(?:\d\.\d\.|\d\.\d\d?\.\d\d?\.\d$|(?!10\.)[12]\d\.\d\.\d\.\d$)"
)
_NETWORK_KEYWORD = compile_verbose(
    r"\b(?:ips?|ipv4|addr|address|dns|(?:name)?server|host|ping|connect|ssh|router|proxy)\b(?!-)|//$|@$"
)


def is_role_address(address: str) -> bool:
    """Returns whether an email address names a function, such as help@, at a domain that is not a mail provider's."""
    return bool(_ROLE_ADDRESS.match(address)) and not has_provider_domain(address)


def has_provider_domain(address: str) -> bool:
    """Returns whether an email address is at a personal mail provider, such as gmail.com."""
    return bool(_PROVIDER_DOMAIN.search(address))


def _is_email(candidate: Candidate) -> bool:
    name, separator, domain, tld = candidate.match.group("name", "at", "domain", "tld")
    is_known_provider = bool(_EMAIL_PROVIDER.match(domain))
    if not tld:
        return is_known_provider and separator == "@" and not _NON_USERNAME.fullmatch(name)
    if separator.strip() == separator or separator.strip().lower() not in ("@", "at"):
        is_login = name == "git" or _LOGIN_PREFIX.search(candidate.before) or _PATH_OR_CALL.match(candidate.after)
        return is_known_provider or not (is_login or _FILE_EXTENSION.fullmatch(tld) or _VERSION_OR_TYPE.match(domain))
    # Between spaces, "at" and "@" usually denote a location: "cheaper at example.com".
    if _NON_USERNAME.fullmatch(name) or not _COMMON_TLD.fullmatch(tld) or candidate.after.startswith(("/", "(")):
        return False
    signals = [
        separator != " at ",
        not re.fullmatch(r"[\w.-]+", domain),  # The dots are spelled out too.
        bool(re.search(r"[A-Za-z](?:[._\d]|.dot.)", name)),
        bool(_EMAIL_KEYWORD.search(candidate.before)),
        bool(_EMAIL_LABEL.search(candidate.before)),
    ]
    return sum(signals) + is_known_provider + domain.lower().startswith(("gmail", "hotmail")) >= 2


def _is_ip(candidate: Candidate) -> bool:
    try:
        address = ipaddress.ip_address(candidate.text)
    except ValueError:
        return False
    is_range = candidate.text.startswith(("0.", "255.")) or (
        candidate.text.endswith(".0") and re.match(r"/\d", candidate.after)
    )
    if address.is_loopback or is_range:  # Neither identifies a person.
        return False
    is_version = _VERSION_NUMBER.match(candidate.text) and not _NETWORK_KEYWORD.search(candidate.before[-30:])
    return not (is_version or _VERSION_PREFIX.search(candidate.before))


RULES = (
    Rule(
        "<email>",
        rf"{_AT}| (?i:at) [\w-]+{_DOT}\w",
        rf"""(?<![{_LETTER}\d_+%-]) (?P<name> {_ATOM} (?: (?:{_DOT}|['’]) {_ATOM} ){{0,6}}+ )
        (?P<at> [ ]?(?:{_AT})[ ]? | [ ](?i:at)[ ] )
        (?P<domain> (?: [{_LETTER}\d-]{{1,63}}+ {_DOT} ){{1,8}} (?P<tld>[{_LETTER}]{{2,24}}+) | (?i:{_PROVIDER_NAMES}) )
        (?![A-Za-z\d]) (?![ ]?@[\w-]+\.)""",
        _is_email,
    ),
    Rule(
        "<user>",
        r"(?i:\bu/|reddit\.com/user/)",
        r"""(?i: (?:https?://)? (?:\b\w{1,3}\.)? reddit\.com/u(?:ser)?/[\w-][\w/?=&%\#-]*+
               | (?<![\w/À-ԯ]) /?u/[\w-]{3,}+ | (?<=[\w-]{3}/) u/[\w-]{3,}+ (?![\w.-]{0,100}/) )""",
    ),
    Rule(
        "<ip>",
        r"[0-9A-Fa-f]::|(?::[0-9A-Fa-f]+){7}",
        r"(?<![\w:]) (?i: [0-9a-f]{4} (?::[0-9a-f]{0,4}){2,7} ) (?![\w:])",
        _is_ip,
    ),
    Rule("<ip>", r"\d\.\d+\.\d+\.\d", r"(?<!\w) (?<!\d\.) \d{1,3}(?:\.\d{1,3}){3} (?!\w|\.\d)", _is_ip),
)
# The lookahead excludes a time, such as "@5pm".
HANDLE_RULE = Rule("<user>", "@", r"(?<!\w) (?: @ (?!\d\d?(?::\d|[ ]?(?i:[ap]m)\b)) \w{2,30}+ )++ (?!\w)")
