"""Distinguishes an organization's contact details from its customers', by who mentions them in the whole input.

`find_mentions` runs on each part of the input, and `find_shared_contacts` on the union of its results.
"""

import enum
import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import phonenumbers
import pyarrow as pa

from pipelines.mining.masking import MASKING_PREFILTER, find_pii, to_ascii_forms
from pipelines.mining.masking.addresses import is_role_address
from pipelines.mining.masking.rule import compile_verbose, extract_digits
from pipelines.sources.base import Conversation, Turn
from pipelines.sources.kernels import match_large_pattern

CONTACT_KINDS = ("email", "phone")

_MIN_RECIPIENTS = 3
# A user who writes a value unprompted may own it, or may have read it on a website. Many recipients imply the latter.
_RECIPIENTS_PER_INTRODUCER = 10

_NOUN = r"""(?:(?:new|old|own|current|registered|work|home|personal|contact|account|business|company)[ ]){0,2}
    (?:(?:number|(?:tele|cell)?phone|mobile|cell|landline|whatsapp|e-?mail|address|contact|login)[ ]?){1,3}"""
_COPULA = r"(?:\b(?:is|was|as|now|still|of|listed|set[ ]to|on[ ]file)\b|['’]s|[ :=,(\"*–—-])*$"
_CONTACT_VERB = r"\b(?:call|ring|text|phone|e-?mail|mail|contact|reach|message|write[ ]to|reply[ ]to|send[\w ]{0,20}to)"
_OWN_BEFORE = compile_verbose(
    rf"""\bmy[ ]{_NOUN}{_COPULA} | {_CONTACT_VERB}[ ]me(?:[ ]\w+){{0,2}}[ ](?:on|at|via):?[ ]$
    | \bi(?:['’]m|[ ]am)[ ](?:on|at)[ ]$"""
)
_OWN_AFTER = compile_verbose(r",?[ ](?:is|that['’]s|that[ ]is)[ ](?:my|mine|me)\b")
_CUSTOMER_BEFORE = compile_verbose(
    rf"""\b(?:your|(?:customer|user|client|caller)(?:['’]s)?)[ _]{_NOUN}{_COPULA}
    | \b(?:chang|updat|set)\w*[ ]your[ ]{_NOUN}to[ ]$
    | {_NOUN}(?:on[ ](?:file|record|your[ ]\w+)|we[ ]have(?:[ ]for[ ]you)?|you[ ](?:gave|provided)(?:[ ]us)?){_COPULA}
    | {_CONTACT_VERB}\w*[ ]you(?:[ ]\w+){{0,2}}[ ](?:on|at|via):?[ ]$
    | \b(?:(?:i|we)(?:['’](?:ve|ll|m|re))?|been|was)[ ](?:(?:have|will|am|are|just|now)[ ]){{0,2}}
        (?:(?:re)?sen[dt]|e-?mail|text)\w*[ ](?:[^.?!,]{{0,40}}[ ])?(?<![^ ])to[ ]$"""
)
_CUSTOMER_AFTER = compile_verbose(r",?[ ](?:(?:is|as|still)[ ]your|on[ ](?:file|record|your[ ]account))\b")
# The user contacted this value, and so does not own it.
_CONTACTED_BEFORE = compile_verbose(
    rf"""\b(?:called|calling|rang|rung|ringing|dial+(?:ed|ing)|phoned|e-?mailed|e-?mailing|contacted|wrote[ ]to
           |(?:i|we)[ ](?:call|ring|dial|e-?mail))[ ](?:you[ ](?:on|at)[ ])?$
    | \byour[ ](?:\w+[ ])?(?:{_NOUN}|\w*line){_COPULA}"""
)
_NUMBER = re.compile(r"(?!\d+(?:\.\d+){3}$)(\W*(?:\d\W*+){7,})(?:(?:x|ext\.?) ?\d+)?")  # Not an IPv4 address.


class ContactSurvey(msgspec.Struct, frozen=True):
    """What masking must know about the whole input. Values are identified by `hash_text(normalize_value(value))`."""

    shared_hashes: frozenset[int] = frozenset()  # Contact details that responses give to several users.
    personal_role_hashes: frozenset[int] = frozenset()  # Role addresses that a user calls their own.
    id_key: bytes = b""  # The key for hashing private ids. It is a digest of the unmasked input, and is never stored.
    id_replacements: bytes = b""  # From `generated_ids.build_id_replacements`.


class _Relation(enum.IntEnum):
    """How a user relates to a contact detail."""

    RECEIVED = 0  # A response gave it to the user, who had not mentioned it.
    INTRODUCED = 1  # The user wrote it before any response did.
    OWNS = 2  # The wording or an id identifies it as the user's.
    OWNS_ROLE_ADDRESS = 3


class _AttributedTurn(NamedTuple):
    turn: Turn
    is_assistant: bool
    user: str | None  # The author of the latest user turn on its path.


def normalize_value(value: str) -> str:
    """Returns one form for all spellings of a value: "+44 20 7946 0958" and "020 7946 0958" give "2079460958"."""
    value = unicodedata.normalize("NFC", to_ascii_forms(value)).lower()
    if not (number := _NUMBER.fullmatch(value)):
        return value.replace(" ", "").strip("/.,;:!?")
    digits = extract_digits(number[1])
    if "+" in number[1] or digits.startswith("00"):
        try:
            return str(phonenumbers.parse(f"+{digits.lstrip('0')}").national_number)
        except phonenumbers.NumberParseException:
            return digits
    return digits.removeprefix("1") if len(digits) == 11 and digits[0] == "1" else digits.lstrip("0")


def hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def find_mentions(conversations: Sequence[Conversation]) -> np.ndarray:
    """Returns [mentions, 3] uint64: the hash of a contact detail, the hash of a user, and their `_Relation`."""
    texts = pa.array([turn.text for conversation in conversations for turn in conversation.turns], pa.large_string())
    owners = np.repeat(np.arange(len(conversations)), [len(conversation.turns) for conversation in conversations])
    mentions = {
        (hash_text(value), hash_text(user), relation)
        for index in np.unique(owners[match_large_pattern(texts, MASKING_PREFILTER)]).tolist()
        for value, user, relation in _classify_mentions(conversations[index])
    }
    return np.array(list(mentions), np.uint64).reshape(-1, 3)


def find_shared_contacts(mentions: np.ndarray) -> tuple[frozenset[int], frozenset[int]]:
    """Returns a survey's `shared_hashes` and `personal_role_hashes`. The order and repetition of rows are ignored."""
    mentions = np.unique(mentions, axis=0)
    hashes, indices = np.unique(mentions[:, 0], return_inverse=True)
    received, introduced, owned, owned_role = (
        np.bincount(indices[mentions[:, 2] == relation], minlength=len(hashes)) for relation in _Relation
    )
    has_recipients = received >= np.maximum(_MIN_RECIPIENTS, _RECIPIENTS_PER_INTRODUCER * introduced)
    is_shared = has_recipients & (owned + owned_role == 0)
    return frozenset(hashes[is_shared].tolist()), frozenset(hashes[owned_role > 0].tolist())


def _classify_mentions(conversation: Conversation) -> Iterator[tuple[str, str, _Relation]]:
    """Yields normalized values, each with a user and a relation."""
    default_user = conversation.user_id or conversation.id
    for value, before, _ in _find_contacts(conversation.system or ""):
        if _CUSTOMER_BEFORE.search(before):
            yield normalize_value(value), default_user, _Relation.OWNS

    is_from_assistant: dict[str, bool] = {}  # By value, for its first mention.
    for turn, is_assistant, author in _attribute_turns(conversation):
        user = conversation.user_id or author or conversation.id
        for raw_value, before, after in _find_contacts(turn.text):
            value = normalize_value(raw_value)
            is_from_assistant.setdefault(value, is_assistant)
            is_peer = not is_assistant or bool(turn.author and not turn.role)  # In a forum, anyone may be a customer.
            if is_peer and (_OWN_BEFORE.search(before) or _OWN_AFTER.match(after)):
                yield value, user, _Relation.OWNS_ROLE_ADDRESS if is_role_address(raw_value) else _Relation.OWNS
            elif _is_in_ids(value, conversation.id, user) or (
                is_assistant and (_CUSTOMER_BEFORE.search(before) or _CUSTOMER_AFTER.match(after))
            ):
                yield value, user, _Relation.OWNS
            elif not is_from_assistant[value]:
                if not (is_assistant or _CONTACTED_BEFORE.search(before)):
                    yield value, user, _Relation.INTRODUCED
            elif is_assistant and not (turn.context_only or turn.prompt_only or turn.drop):
                yield value, user, _Relation.RECEIVED


def _find_contacts(text: str) -> Iterator[tuple[str, str, str]]:
    """Yields each contact detail with the text before and after it."""
    for match in find_pii(text):
        if match.kind in CONTACT_KINDS:
            yield text[match.start : match.end], *match.get_context(text)


def _is_in_ids(value: str, *ids: str) -> bool:
    return any(value in (extract_digits(id_) if value.isdigit() else id_.lower()) for id_ in ids)


def _attribute_turns(conversation: Conversation) -> list[_AttributedTurn]:
    """Returns the turns in breadth-first order. Without roles, the root's author is the user."""
    turn_ids = {turn.id for turn in conversation.turns}
    children: dict[str | None, list[Turn]] = defaultdict(list)
    for turn in conversation.turns:
        children[turn.parent_id if turn.parent_id in turn_ids else None].append(turn)
    queue = [
        _AttributedTurn(turn, True, None) if turn.role == "assistant" else _AttributedTurn(turn, False, turn.author)
        for turn in children.pop(None, ())
    ]
    for parent in queue:
        for turn in children.pop(parent.turn.id, ()):
            if turn.role:
                is_assistant = turn.role == "assistant"
            elif turn.author and parent.user:
                is_assistant = turn.author != parent.user
            else:
                is_assistant = not (parent.is_assistant or turn.context_only)
            queue.append(_AttributedTurn(turn, is_assistant, parent.user if is_assistant else turn.author))
    return queue
