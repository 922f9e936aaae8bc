"""Detokenizes OPUS text.

The 2009 release splits after an apostrophe or hyphen (`don' t`, `good- bye`), and later releases split before an
apostrophe (`don 't`). All releases separate punctuation from words.
"""

import re

_CLITIC = r"(?i:s|t|m|d|re|ve|ll|il|am|clock|mon|all)\b"
_UNSPACED_SCRIPT = "[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"
# Each alternative matches the left and right context of a space to remove.
_REMOVABLE_SPACE = re.compile(
    rf"""[ ](?:
        (?=[,;:!?%)\]}}…،؟]|\.(?!\d))                      # before closing punctuation
      | (?<=[(\[{{¿¡$£][ ])                                # after opening punctuation
      | (?<=\w[ ])(?=['’][ ]?{_CLITIC}|n['’]t\b)           # he 'll, do n't
      | (?<=['’][ ])(?:(?<=\w..)|(?<=\w[ ]..))(?={_CLITIC})  # don' t, let ' s
      | (?<=\w['’][ ])(?<!in..)(?<!\ws..)(?=\w)            # O' Neil and l' homme, but not leavin' now or boys' room
      | (?<=\b[OD][ ])(?='[A-Z])                           # O 'Neil
      | (?<=['][ ])(?<!\w..)(?=(?i:cause|em|till?|bout|\d\d)\b)  # ' cause
      | (?<=\d,[ ])(?=\d{{3}}\b) | (?<=\d[.:][ ])(?=\d) | (?<=\d[ ]:[ ])(?=\d\d\b)  # 5, 000 and 10: 42
      | (?<=\w/[ ]) | (?<=\w-[ ])(?=-(?!\w))               # and/ or; wait- -
      | (?<=\b[A-Z]\.[ ])(?=[A-Z]\.)                       # E. T.
      | (?<={_UNSPACED_SCRIPT}[ ])(?={_UNSPACED_SCRIPT})
    )""",
    re.VERBOSE,
)
_SPLIT_HYPHEN = re.compile(r"- (?<=\w- )(?=\w)")
_UNSPLIT_HYPHEN = re.compile(r"-(?<=\w-)(?=\w)")
_DETACHED_APOSTROPHE = re.compile(r"(?<!\S)' ([^'\n]{1,80}?) '(?!\w)|(?<=[ns.,!?]) '(?!\w)")
_QUOTE = re.compile(r'( ?)"( ?)')


def is_tokenized(text: str) -> bool:
    """Returns whether most line-final periods follow a space. Only periods count: French spaces other punctuation."""
    return 2 * text.count(" .\n") > text.count(".\n")


def detokenize(text: str) -> str:
    """Removes the spaces that tokenization added to a document. `attach_quotes` handles quotation marks."""
    # Otherwise "I- I" is a stutter, not a split word.
    if len(_SPLIT_HYPHEN.findall(text)) > len(_UNSPLIT_HYPHEN.findall(text)):
        text = _SPLIT_HYPHEN.sub("-", text)
    text = _REMOVABLE_SPACE.sub("", text)
    return _DETACHED_APOSTROPHE.sub(lambda match: f"'{match[1]}'" if match[1] else "'", text) if " '" in text else text


def attach_quotes(text: str) -> str:
    """Removes the space inside each `"` in one cue's `text`. The opening quote may be in an earlier cue."""
    if '"' not in text:
        return text
    is_open = text.count('"') % 2 == 1 and text.rstrip(".,!? \n").endswith('"') and not text.startswith('"')

    def attach_quote(match: re.Match[str]) -> str:
        nonlocal is_open
        is_open = not is_open
        return f'{match[1]}"' if is_open else f'"{match[2]}'

    return _QUOTE.sub(attach_quote, text)
