"""Masking rules for private keys, tokens and passwords. Hashes, blockchain addresses and placeholders are kept.

High entropy alone is not sufficient: a secret needs a vendor prefix, a label or a credential position in a URL.
"""

import re

from pipelines.mining.masking.rule import Candidate, Rule, compile_verbose

_SECRET = "<secret>"

_VENDOR_PREFIX = "|".join(
    [
        r"(?:sk|xai|pplx|nvapi|gl(?:pat|ptt|rt|dt)|xox[a-z]|xapp|xkeysib|pypi|GOCSPX|sq0[a-z]{3}|AGE-SECRET-KEY)-",
        r"(?:gh[pousr]|github_pat|[sr]k|whsec|hf|gsk|r8|npm|do[opr]_v1|shp[a-z]{2}|dckr_pat|lin_api|ntn|sbp)_",
        r"(?:SG|ya29|hvs)\.|AIza|ATATT|[xyzt]prv|nsec1|(?:root|acct|addr|stake|policy|ed25519e?)_x?sk1|eyJ",
    ]
)
_PASSWORD_LABEL = (
    r"pass(?:word|wd|phrase|code|wort)?|pwd?|psk|contraseña|senha|mot.de.passe|[Пп]ароль|密码|密碼|パスワード|비밀번호"
)
_KEY_LABEL = (
    r"(?:my|api|app|access|auth|account|secret|private|priv|signing|encryption|license|master)[_.\- ]?key|secret|token"
)
# The separator between a name and its value in prose, JSON, YAML, query strings and most programming languages.
_ASSIGNMENT = r"""[\\"'`\]*]*[ \t]*(?::=|=>|[:=：是为は]|[ ](?:is|was|-)[ :])"""
_VALUE = r"""(?: (?<=:)\n\n? (?=[^\s=:]{4,100}(?:\n|$)) | [ \t]{0,8} (?:\*\*[ ])? ) (?P<quote> \\?["'`“‘] )?
    (?P<value> (?(quote) [^\n"'`”’\\]{1,200}+ (?=["'`”’\\])
          | (?![=:]) (?: (?! &\w+= | [;,]\w+[=:] | ["'`] ) [!-~] ){1,400}  # Up to a space or the next field,
            (?<![.,;:)}\]]) ) )                                           # without trailing punctuation.
    """

_PLACEHOLDER = compile_verbose(
    r"""^[<{\[(%*…] | ^\$(?:[{(]|[a-z_]+$) | ^(.)\1{2,}$ | x{5} | \*{3} | \.\.\. | <secret> | \{\{
    | (?<![a-z]) (?:your|insert|enter|replace|placeholder|redacted|hidden) (?![a-z\d])
    | ^(?:your|my|the|some)[_ -]?(?:[a-z]+[_ -]){0,2}(?:pass(?:word)?|(?:api)?key|token|secret)$ | [_ -]here$"""
)
_CODE = compile_verbose(r"""^[a-z_$@][\w.:>-]* (?: [(\[<] | \.[a-z_]+$ ) | ^[~.]{0,2}/ | ^\w+://""")
_CONSTANT = re.compile(r"[A-Z]+(?:_[A-Z]+)+|PASS(?:WORD)?")
_VARIABLE = re.compile(r"(?i:[a-z_]*(?:pass(?:word|wd)?|pwd?|hash))|[a-z]*(?:_[a-z]+)+")
_NON_PASSWORD = compile_verbose(
    r"""str|string|text|char|varchar|bytes|bytestring|int|bool|boolean|any|optional|maybe|secretstr|value|input|none
    |null|nil|undefined|true|false|yes|no|required|empty|blank|incorrect|invalid|wrong|correct|unknown|same|n/a
    |password:? | (?:sha|md|aes|base|utf|argon|pbkdf)-?\d+\S* | \d+\+?-[a-z]+"""
)
_SENTENCE_END = compile_verbose(
    r"""[.,;)}]*[ \t]*(?:$|[\n"'`(#]|[^ -~]) | [.;&] | ,(?![ ][a-z]+[ ,.]) | [ ](?:and|but|if|then|so|when)\b"""
)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]*(?:-[a-z]+)*[!?]*|[A-Z]+[!?]*")
_POSSESSIVE_PREFIX = compile_verbose(r"\b(?:my|our) (?:[ ]\w+){1,2} [ ]is[ ]$")
_ADJECTIVE = compile_verbose(
    r".{,5}|.*(?:ed|ing|ly|er|ble|ive|ous|ful|less|en)|strong|(?:in)?secure|secret|simple|private|unique|complex|random"
)
_UNRELATED_PASS = compile_verbose(r"(?<!my) (?<!wifi) (?<=\w)[ ]pass \W+ (?:(?:is|was)\W+)? $")  # A boarding pass.
_LOGIN = compile_verbose(r"\b(?:user(?:name)?|login|ssid) (?:[ ]?[:=]|[ ]with)")
_WORDS_OR_NUMBER = re.compile(
    r"(?:[A-Z]{0,4}+[a-z]{2,}+\d{0,2}+)++[A-Z]{0,4}|[A-Z]?[a-z]{4,}\d+|[A-Z]+|\d+"
)  # As in `parseUtf8`.
_AMBIGUOUS_LABEL = compile_verbose(
    r"(?: (?<![\w-]) (?<!api[ ]) (?<!access[ ]) (?<!auth[ ]) token | \bthe[ ]secret ) \W+ (?:is\W+)? $"
)
_BLOCKCHAIN_ID = re.compile(
    r"0x\w+|[0-9a-f]{56,}|[0-9a-f]{16,}\.\w+|[a-z_]+1[02-9ac-hj-np-z]{38,}|[1-9A-HJ-NP-Za-km-z]{43,44}"
)


def _is_real_value(value: str) -> bool:
    return not (_PLACEHOLDER.search(value) or _CONSTANT.fullmatch(value))


def _is_random(value: str) -> bool:
    return not all(map(_WORDS_OR_NUMBER.fullmatch, re.findall(r"[A-Za-z0-9]{8,}", value)))


def _is_token(candidate: Candidate) -> bool:
    return _is_random(candidate.text) and _is_real_value(candidate.text)


def _is_key(candidate: Candidate) -> bool:
    value = candidate.text
    if " " in value or _CODE.match(value) or not _is_real_value(value):
        return False
    if _AMBIGUOUS_LABEL.search(candidate.before):  # The label is ambiguous: a token can be a cryptocurrency.
        return _is_random(value) and not _BLOCKCHAIN_ID.fullmatch(value)
    return _is_random(value) or bool(re.search(r"[^\W_]{8}" if candidate.match["quote"] else r"[A-Za-z]{6}\d\d", value))


def _is_password(candidate: Candidate) -> bool:
    value, has_login = candidate.text, bool(_LOGIN.search(candidate.before))
    if not _is_real_value(value) or _NON_PASSWORD.fullmatch(value) or value != value.strip().lstrip("),"):
        return False
    if _UNRELATED_PASS.search(candidate.before) and not has_login:
        return False
    if candidate.match["quote"]:
        return True
    if _CODE.match(value) or _VARIABLE.fullmatch(value) or not any(map(str.isalnum, value)):
        return False
    if not _PLAIN_WORD.fullmatch(value):
        return len(value) >= 4
    # A plain word is not a password if more prose follows it, or if it is an adjective that describes one.
    ends_sentence = bool(_SENTENCE_END.match(candidate.after))
    if candidate.match["separator"].strip() in ("is", "was", "-"):
        return ends_sentence and bool(_POSSESSIVE_PREFIX.search(candidate.before)) and not _ADJECTIVE.fullmatch(value)
    return ends_sentence or has_login


RULES = (
    Rule(
        _SECRET,
        "PRIVATE KEY",
        r"""[-–—]{0,5} BEGIN [A-Z0-9 ]{1,20} PRIVATE\ KEY (?:\ BLOCK)? [-–—]{0,5}
        (?: (?:(?!BEGIN\ |END\ )[\s\S])*+ END [A-Z0-9 ]{1,20} PRIVATE\ KEY (?:\ BLOCK)? [-–—]{0,5}
          | (?: (?:[\s>]|\\[rn])*+ (?: [\w+/=]{16,}+ | [A-Z][\w-]{1,20}:\ \S++ ) )++ )  # A truncated key.""",
        lambda candidate: _is_random(candidate.text),
    ),
    Rule(_SECRET, "Private-Lines:", r"Private-Lines:\ \d+\s (?P<value> (?:\s*+[\w+/=]{16,}+)++ )"),  # PuTTY.
    Rule(_SECRET, "SigningKey", r"""SigningKey [^{}]{0,200}? "cborHex":\ ?" (?P<value>[0-9a-f]{64,}+)"""),  # Cardano.
    Rule(
        _SECRET,
        r"(?i:mnemonic|(?:seed|recovery).?(?:phrase|words))",
        rf"""(?i:mnemonic|(?:seed|recovery).?(?:phrase|words)) {_ASSIGNMENT} [\s"'`]{{0,8}}
        (?P<value> (?: (?!(?:the|and|for|with)\b) [a-z]{{3,8}} (?:\ |\b) ){{12,24}} (?<!\ ) )""",
    ),
    Rule(
        _SECRET,
        "@|curl ",
        r"""(?: :// | \ (?:-u|--user)[ =]["']? )
        (?P<value> [^\s/:@"']{0,100}+ : (?P<password> [^\s/"']{1,200} (?=@[\w\[])
                                                | [^\s/@"']{1,200}+ (?=[\s"']|$) ) )""",
        lambda candidate: (
            _is_real_value(candidate.match["password"])
            and (
                candidate.after.startswith("@") or ("curl " in candidate.before and not candidate.before.endswith("//"))
            )
        ),
    ),
    Rule(
        _SECRET,
        rf"\b(?:{_VENDOR_PREFIX})|A[KS]IA|\d:AA",
        rf"""(?<![\w-]) (?: (?!eyJ) (?:{_VENDOR_PREFIX}) [\w-]{{16,}}+ (?:\.[\w-]{{16,}}+)*+
                          | eyJ[\w-]{{8,}}+ \. [\w-]{{8,}}+ (?:\.[\w-]++)*+    # A JSON Web Token.
                          | A[KS]IA[A-Z0-9]{{16}}\b )                        # AWS.
        | (?<!\d) \d{{8,10}}:AA[\w-]{{30,}}+                                  # Telegram.""",
        lambda candidate: (
            (_is_random(candidate.text) or re.search(r"[^\W_]{20}", candidate.text)) and _is_real_value(candidate.text)
        ),
    ),
    Rule(
        _SECRET,
        r"(?i:bearer |authorization: )|hooks[./]|[?&](?:key|sig|auth|X-Amz-Signature)=|@",
        r"""(?: \b(?i:bearer|authorization:\ (?:basic|token))\  | hooks\.slack\.com/services/ | /api/webhooks/
              | [?&](?:key|sig|auth|X-Amz-Signature)= | ://(?=[\w-]{20,200}@) )
        (?P<value> [\w~+/%-][\w.~+/%-]{14,4000}[\w~+/%=-] =? )""",
        _is_token,
    ),
    Rule(
        _SECRET,
        rf"(?i:{_KEY_LABEL})(?:{_ASSIGNMENT}| [\w-]{{16}})",
        rf"(?i:{_KEY_LABEL}) (?: {_ASSIGNMENT} | \ (?=[\w-]{{16}}) ) (?=[^\n]{{8}}) {_VALUE}",
        _is_key,
    ),
    Rule(
        _SECRET,
        rf"(?i:{_PASSWORD_LABEL})(?:{_ASSIGNMENT}| for )|--pass|(?i:identified by)",
        rf"""(?P<label> (?:(?<![A-Za-z])|(?=[A-Z][a-z]|(?i:password)|[^ -~])) (?i:{_PASSWORD_LABEL})
                     | (?i:identified\ by)(?=\ ') )
        (?P<separator> (?:(?<=word)\ for(?:\ [\w.-]{{1,20}}){{1,3}}(?=\ is))? {_ASSIGNMENT}
                | (?<=--password)\ (?!-) | (?<=[Bb][Yy])\  ) {_VALUE}""",
        _is_password,
    ),
    Rule(
        _SECRET,
        "mysql|sshpass",
        r"""\b(?: mysql\w{0,5} (?:\ [\w.-]{1,40}){0,6}? \ -p | sshpass\ -p\ ? ) ["']? (?P<value>[^\s"']{4,200}+)""",
        lambda candidate: _is_real_value(candidate.text),
    ),
    Rule(
        _SECRET,
        "(?i:</password>)",
        r"(?i:<password>) (?P<value>[^<\s]{1,200}+) </",
        lambda candidate: _is_real_value(candidate.text),
    ),
    Rule(
        _SECRET,
        r"(?i:\b(?:cv[vc]2?|pin(?: code| number)?)(?: is|:)? \d{3})",
        r"(?i: \b(?: cv[vc]2?(?:\ is|:)? | pin(?:\ code|\ number)?(?:\ is|:)(?=\ \d{4}) ) )\ (?P<value>\d{3,6})\b",
    ),
)
