"""Resource limits for one page. Each is several times the size of a long play or forum thread."""

from typing import NamedTuple


class TooComplexError(Exception):
    """A page exceeds a limit, which the message names."""


class Limit(NamedTuple):
    maximum: int
    unit: str

    def check(self, count: int) -> None:
        if count > self.maximum:
            raise TooComplexError(f"exceeds the limit of {self.maximum:,} {self.unit}")


TAG_COUNT = Limit(150_000, "tags in a page")
DEPTH = Limit(2048, "levels of nesting")
# libxml2 scans the stack of open elements for each end tag.
DEPTH_TIMES_END_TAGS = Limit(50_000_000, "levels of nesting times end tags")
ATTRIBUTES_PER_TAG = Limit(256, "attributes in a tag")  # libxml2's parse time is quadratic in this count.
ATTRIBUTE_COUNT = Limit(300_000, "attributes in a page")
SEPARATOR_COUNT = Limit(1_500_000, "spaces, slashes and quotation marks in a page")  # Each may start an attribute.
TEXT_LENGTH = Limit(2_000_000, "characters of text in a page")
LINE_COUNT = Limit(30_000, "lines in a page")
BRACKET_COUNT = Limit(40_000, "brackets in a transcript")
JSON_LD_LENGTH = Limit(1_000_000, "characters of JSON-LD in a page")
ITEM_COUNT = Limit(5_000, "schema.org items in a page")
