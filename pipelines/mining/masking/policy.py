"""Decides which detected values are masked. All are, except those that the user lists and a table's public values."""

import dataclasses
import functools
import hashlib
import ipaddress
import re

import numpy as np
import pyarrow as pa

from pipelines.mining.masking import MASKING_PREFILTER, PiiMatch, find_pii, replace_pii, to_ascii_forms
from pipelines.mining.masking.addresses import has_provider_domain, is_role_address
from pipelines.mining.masking.contacts import CONTACT_KINDS, ContactSurvey, hash_text, normalize_value
from pipelines.mining.masking.generated_ids import replace_generated_ids
from pipelines.mining.masking.rule import compile_verbose
from pipelines.sources.kernels import enumerate_rows, match_large_pattern, replace_rows, to_mask

ID_KIND = "id"

# `is_private` would also accept carrier-grade NAT and documentation ranges, which stand for users' addresses.
_LOCAL_NETWORKS = tuple(map(ipaddress.ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")))
# The public resolvers of Google, Cloudflare, Quad9, OpenDNS, Level 3, AdGuard, Yandex, Alibaba and 114DNS.
_PUBLIC_RESOLVER = compile_verbose(
    r"""8\.8\.(?:8\.8|4\.4) | 1\.(?:1\.1|0\.0)\.[123] | 9\.9\.9\.(?:9|10|11) | 149\.112\.112\.(?:112|10|11)
    | 208\.67\.22[02]\.(?:22[02]|123) | 4\.2\.2\.[1-6] | 94\.140\.1[45]\.1[45] | 77\.88\.8\.[18]
    | 223\.(?:5\.5\.5|6\.6\.6) | 114\.114\.114\.114
    | 2001:4860:4860::88(?:88|44) | 2606:4700:4700::1(?:111|001) | 2620:fe::(?:fe|9) | 2620:119:(?:35::35|53::53)"""
)
_VERSION_BEFORE = compile_verbose(
    r"""\b(?:versions?|firmware|release[ds]?|builds?|drivers?|bios|sdk|patch(?:ed)?|(?:un|re)?install(?:ed|ing)?
           |(?:up|down)(?:dat|grad)(?:e[ds]?|ing)|roll(?:ed)?[ ]?back|(?:fixed|added|introduced|removed)[ ]in)
    (?:[ ][a-z-]+){0,3} :?[ ]$"""
)
_VERSION_AFTER = compile_verbose(r"[ ](?:(?:or|and)[ ](?:later|newer|higher|above|earlier|older)|firmware|release)\b")
_HOST_BEFORE = compile_verbose(
    r"\b(?:ips?|addr(?:ess)?|dns|server|host|ping|connect\w*|ssh|proxy|block\w*|log\w*)\b | \b(?:from|at|on|by|for)[ ]$"
)

_PRIVATE_ID_PREFILTER = rf"{MASKING_PREFILTER}|\d(?:\W*\d){{6}}"
_DIGEST_OR_UUID = compile_verbose(r"(?=.*[a-f]) (?: [0-9a-f]{16,} | [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12} )")
# An id has no context words, so any number of a phone number's length counts as one.
_CONTACT_IN_ID = re.compile(r"\w@\w|\+\d{7}|(?<!\d)\d{10,15}(?!\d)")
_ID_SEPARATOR = re.compile(r"[_:|#]|(?<=[A-Za-z])[-/]|[-/](?=[A-Za-z])")


@dataclasses.dataclass(frozen=True)
class MaskingPolicy:
    keep_values: frozenset[str] = frozenset()
    curated: bool = False
    survey: ContactSurvey = dataclasses.field(default_factory=ContactSurvey)

    def mask_texts(
        self, texts: pa.Array, is_reddit: np.ndarray, has_handles: np.ndarray
    ) -> tuple[pa.Array, dict[int, list[str]]]:
        """Returns the masked texts and, by the index of each text that changed, the kinds of its masks.

        Args:
            is_reddit: [texts] Whether `u/name` denotes a user in the text.
            has_handles: [texts] Whether `@name` does.
        """
        kinds_by_index: dict[int, list[str]] = {}
        if texts.null_count == len(texts):
            return texts, kinds_by_index
        is_match = match_large_pattern(texts, MASKING_PREFILTER) | (has_handles & to_mask(texts.is_valid()))
        masked_texts = []
        for index, text in enumerate_rows(is_match, texts):
            matches = find_pii(text, has_handles[index])
            if matches := [match for match in matches if not self._is_exempt(match, text, is_reddit[index])]:
                kinds_by_index[index] = [match.kind for match in matches]
            masked_texts.append(replace_pii(text, matches))
        return replace_rows(texts, is_match, masked_texts), kinds_by_index

    def mask_ids(self, ids: list[str]) -> tuple[list[str], int]:
        """Replaces each id that contains PII with a keyed hash. Returns the ids and the number replaced.

        A hash without a key could be inverted by enumerating phone numbers. Generated ids are also replaced, but
        are not counted, since they are not values from the input.
        """
        masked_ids, masked_count = replace_generated_ids(ids, self.survey.id_replacements), 0
        for index in np.flatnonzero(match_large_pattern(pa.array(ids, pa.string()), _PRIVATE_ID_PREFILTER)).tolist():
            if masked_ids[index] == ids[index] and _is_private_id(ids[index]) and not self._is_listed(ids[index]):
                digest = hashlib.blake2b(ids[index].encode(), key=self.survey.id_key, digest_size=8)
                masked_ids[index], masked_count = digest.hexdigest(), masked_count + 1
        return masked_ids, masked_count

    def _is_exempt(self, match: PiiMatch, text: str, is_reddit: bool) -> bool:
        value = text[match.start : match.end]
        if self._is_listed(value):
            return True
        if value.startswith(("@", "＠")):  # In a list flag, "@name" would denote a file.
            return self._is_listed(value[1:])
        if not self.curated or (match.kind == "email" and has_provider_domain(to_ascii_forms(value))):
            return False
        if match.kind in CONTACT_KINDS:
            value_hash = hash_text(normalize_value(value))
            return value_hash in self.survey.shared_hashes or (
                is_role_address(value) and value_hash not in self.survey.personal_role_hashes
            )
        if match.kind == "ip":
            return _is_impersonal_ip(value) or _is_version(value, *match.get_context(text))
        return match.kind == "user" and not is_reddit and "reddit" not in value.lower()

    def _is_listed(self, value: str) -> bool:
        return bool(self.keep_values) and normalize_value(value) in _normalize_values(self.keep_values)


@functools.lru_cache(maxsize=1)
def _normalize_values(values: frozenset[str]) -> frozenset[str]:
    return frozenset(map(normalize_value, values))


def _is_impersonal_ip(value: str) -> bool:
    try:
        address = ipaddress.ip_address(value)
    except ValueError:  # It has non-ASCII digits.
        return False
    is_local = address.is_link_local or address.is_multicast or any(address in network for network in _LOCAL_NETWORKS)
    return is_local or bool(_PUBLIC_RESOLVER.fullmatch(value))


def _is_version(value: str, before: str, after: str) -> bool:
    has_keyword = _VERSION_BEFORE.search(before) or _VERSION_AFTER.match(after)
    return "." in value and bool(has_keyword) and not _HOST_BEFORE.search(before)


def _is_private_id(value: str) -> bool:
    return not _DIGEST_OR_UUID.fullmatch(value) and bool(
        _CONTACT_IN_ID.search(value) or find_pii(value) or find_pii(_ID_SEPARATOR.sub(" ", value))
    )
