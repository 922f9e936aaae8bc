"""Extracts a page's URL, licence and usage restrictions."""

import re
from collections.abc import Iterable
from itertools import takewhile
from urllib.parse import quote, unquote, urlsplit

from pipelines.mining.masking import mask_pii
from pipelines.sources import base
from pipelines.sources.web.layout import Element

OPTED_OUT = "opted_out"

_CREATIVE_COMMONS_URL = re.compile(r"creativecommons\.org/licenses/(by[a-z-]{0,6})/(\d\.\d)")
_STACK_EXCHANGE_HOST = re.compile(
    r"(?:.+\.)?(?:(?:stackexchange|stackoverflow|superuser|serverfault|askubuntu)\.com|mathoverflow\.net)"
)
# (name pattern, content pattern, drop reason) for HTTP headers and <meta> tags. Opt-outs come first, since `--keep
# adult` must not override them. "noai" applies regardless of the user agent that it names.
_RESTRICTION_RULES = (
    (re.compile(r".*(?:robots|bot|robots-tag|crawler|spider|-extended)"), re.compile(r"\bno-?(?:ai|ml)\b"), OPTED_OUT),
    (re.compile("tdm-reservation"), re.compile(r"^\W*(?:1|true)\b"), OPTED_OUT),
    (
        re.compile("content-(?:usage|signal)"),
        re.compile(r'\b(?:train-\w+|ai-train|ai|tdm|bots) ?= ?"?no?\b'),
        OPTED_OUT,
    ),
    (re.compile("rating"), re.compile(r"adult|mature|^rta-"), base.ADULT),
)
_MAX_URL_CHARACTERS = 2048
_OPEN_GRAPH_URL = "//meta[@property='og:url']/@content"
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::\d+)?")
_NUMERIC_ID = re.compile(r"(?:\?\w*(?:id|\b[pqt])=)?[\d-]+(?:\.\w+)?")
_SENSITIVE_PARAMETER = re.compile(
    r"\?(?:\w*(?:pass(?:word|wd)?|pwd|token|secret|key|auth|sess(?:ion)?_?(?:id)?|signature|mail|phone)|sid|sig)=",
    re.IGNORECASE,
)
_URL_SAFE_CHARACTERS = "%/?=&+,;:@!$'()*~"


def get_page_url(crawled_url: str | None, root: Element | None) -> str | None:
    """Returns the first valid URL among `crawled_url` and the page's canonical and Open Graph URLs, sanitized."""
    declared_urls = [] if root is None else root.xpath("//link[@rel='canonical']/@href") + root.xpath(_OPEN_GRAPH_URL)
    return next(filter(None, map(_sanitize_url, [crawled_url or "", *declared_urls[:4]])), None)


def _sanitize_url(url: str) -> str | None:
    """Removes credentials and sensitive parameters, and truncates the path at PII. Returns None unless HTTP(S)."""
    try:
        parts = urlsplit(url.strip() if len(url) <= _MAX_URL_CHARACTERS else "")
    except ValueError:
        return None
    host = parts.netloc.rpartition("@")[2]
    if parts.scheme not in ("http", "https") or not _HOST.fullmatch(host):
        return None
    path = "/".join(takewhile(_is_public, parts.path.partition(";")[0].split("/")))
    query = "&".join(parameter for parameter in parts.query.split("&") if _is_public(f"?{parameter}"))
    return f"{parts.scheme}://{host}" + quote(path + (query and f"?{query}"), _URL_SAFE_CHARACTERS, errors="replace")


def _is_public(component: str) -> bool:
    text = unquote(unquote(component))
    # A numeric component is a page id, even if it resembles a phone number.
    return not _SENSITIVE_PARAMETER.match(text) and (bool(_NUMERIC_ID.fullmatch(text)) or mask_pii(text) == text)


def get_site(url: str | None) -> str | None:
    return (urlsplit(url or "").hostname or "").removeprefix("www.") or None


def detect_licence(root: Element | None, site: str | None) -> str | None:
    """Returns the page's Creative Commons attribution licence, such as "CC BY-SA 4.0", or None."""
    for url in [] if root is None else root.xpath("//*[contains(@rel, 'license')]/@href"):
        if match := _CREATIVE_COMMONS_URL.search(url):
            return f"CC {match[1].upper()} {match[2]}"
    return "CC BY-SA" if _STACK_EXCHANGE_HOST.fullmatch(site or "") else None


def get_drop_reason(http_headers: Iterable[tuple[str, str]], root: Element | None) -> str | None:
    """Returns a drop reason if `http_headers` or a <meta> tag opts out of training or declares adult content."""
    meta_tags = [
        (meta.get("name") or meta.get("http-equiv") or meta.get("property", ""), meta.get("content", ""))
        for meta in ([] if root is None else root.iter("meta"))
    ]
    directives = [(name.strip().lower(), content.strip().lower()) for name, content in (*http_headers, *meta_tags)]
    for name_pattern, content_pattern, reason in _RESTRICTION_RULES:
        if any(name_pattern.fullmatch(name) and content_pattern.search(content) for name, content in directives):
            return reason
    return None
