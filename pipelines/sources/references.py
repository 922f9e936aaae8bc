"""Detects a message that depends on a link or an image, which a model cannot open. English only."""

import re

IMAGE_PLACEHOLDER = "\ufffc"  # U+FFFC OBJECT REPLACEMENT CHARACTER.
# Drop reasons that the forum sources share.
LOST_LINK = "lost_link"
LOST_PICTURE = "lost_picture"
LOST_CONTEXT = "lost_context"  # Its prompt depends on a message that is missing.
SITE_TALK = "site_talk"  # About the site itself: votes, edits and so on.

_RESOURCE_NOUN = (
    r"(?:(?:web ?)?(?:link|page|site)|article|post|thread|video|source|one|answer|question|paper|blog|guide)s?"
)
# Anchor text such as "here", which does not describe the link's target.
_GENERIC_LABEL = re.compile(
    rf"\W*(?:here\b.*|.*\b(?:here|link)|(?:this|that|these)(?: \w+)?(?: {_RESOURCE_NOUN})?"
    rf"|(?:the |a )?{_RESOURCE_NOUN}|there)\W*",
    re.IGNORECASE,
)
_APPENDED_URL = re.compile(r" \(https?://\S+\)")
# One of these RE2 patterns matches every text that `remove_images` would change or drop.
REFERENCE_PREFILTERS = (IMAGE_PLACEHOLDER, r"\(http")
_URL = re.compile(r"https?://\S+")
_IMAGE_NOUNS = r"screen ?(?:shot|cap)|image|picture|pic|photo|diagram|chart|graph|figure|video|clip|gif"
_IMAGE_REFERENCE = re.compile(
    rf"\b(?:(?:this|these|following|attached|see(?: the)?|in the) (?:{_IMAGE_NOUNS})s?|pictured"
    rf"|(?:{_IMAGE_NOUNS})s? (?:below|above|attached|shows?)|as (?:you can see|shown|seen))\b"
    rf"|:\s*{IMAGE_PLACEHOLDER}",
    re.IGNORECASE,
)
_PADDED_PLACEHOLDER = re.compile(rf"(?m)^{IMAGE_PLACEHOLDER}\s*| ?{IMAGE_PLACEHOLDER}")
# A message is self-contained if it has this many characters besides a link, an image, or an image that it refers to.
_MIN_CHARS_WITH_LINK, _MIN_CHARS_WITH_IMAGE, _MIN_CHARS_WITH_IMAGE_REFERENCE = 160, 160, 600


def format_link(label: str, url: str) -> str:
    """Returns a link's `label`, followed by `url` if the label is generic, such as "here"."""
    return f"{label} ({url})" if len(label) < 40 and _GENERIC_LABEL.fullmatch(label) else label


def count_non_url_chars(text: str) -> int:
    """Returns the length of `text` without its URLs."""
    return len(_URL.sub("", text))


def remove_images(text: str) -> tuple[str, str | None]:
    """Returns `text` without image placeholders, and a drop reason if it depends on an image or a link."""
    if IMAGE_PLACEHOLDER in text:
        original_text, text = text, _PADDED_PLACEHOLDER.sub("", text).strip()
        if len(text) < _MIN_CHARS_WITH_IMAGE or (
            len(text) < _MIN_CHARS_WITH_IMAGE_REFERENCE and _IMAGE_REFERENCE.search(original_text)
        ):
            return text, LOST_PICTURE
    return text, LOST_LINK if _APPENDED_URL.search(text) and count_non_url_chars(text) < _MIN_CHARS_WITH_LINK else None
