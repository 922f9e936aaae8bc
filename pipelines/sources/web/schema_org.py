"""Extracts a page's schema.org items from JSON-LD and microdata, in one common representation."""

import html
import json
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from pipelines.sources.plain_text import decode_entities
from pipelines.sources.web import layout, limits
from pipelines.sources.web.layout import Element

type Item = dict[str, Any]  # A value is text, a number, an Element, an Item, or a list of these.

MAX_NAME_CHARACTERS = 100

_MAX_ATTRIBUTE_TOKENS = 8  # Per itemtype or itemprop attribute.
_PARENT_SCOPE = etree.XPath("ancestor::*[@itemscope][1]")
_NON_JSON_PREFIX = re.compile(r"^[^{\[]*(?:\[CDATA\[[^{\[]*)?")
_TAG = r"(?:/[a-z][a-z\d]*|br ?/?|p)"
_HTML_TAG = re.compile(rf"<{_TAG}>", re.IGNORECASE)
_ESCAPED_HTML_TAG = re.compile(rf"&lt;{_TAG}&gt;", re.IGNORECASE)


def extract_json_ld_items(root: Element) -> list[Item]:
    """Returns all JSON-LD items, including nested ones, in document order and with "@id" references resolved."""
    scripts = [script.text or "" for script in root.iter("script") if "ld+json" in script.get("type", "").lower()]
    limits.JSON_LD_LENGTH.check(sum(map(len, scripts)))
    items = [item for script in scripts for item in _iter_objects(_parse_json(script))]
    limits.ITEM_COUNT.check(len(items))
    items_by_id = {item["@id"]: item for item in items if isinstance(item.get("@id"), str) and len(item) > 1}
    references = [item for item in items if len(item) == 1 and isinstance(item.get("@id"), str)]
    items = [item for item in items if "@type" in item]
    for reference in references:
        # Each "@id" resolves once, which prevents cycles and repeated text. Only a Person's name is reused.
        reference.update(items_by_id.pop(reference["@id"], {}))
        if has_type(reference, "Person") and isinstance(name := reference.get("name"), str):
            items_by_id[reference["@id"]] = {"@type": "Person", "name": name[:MAX_NAME_CHARACTERS]}
    return items


def _parse_json(script: str) -> Any:
    try:
        # Tolerate unescaped newlines in strings, and comments or a semicolon around the JSON value.
        return json.JSONDecoder(strict=False).raw_decode(_NON_JSON_PREFIX.sub("", script))[0]
    except (ValueError, RecursionError):
        return None


def _iter_objects(value: Any) -> Iterator[Item]:
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack.extend(reversed(value.values()))
        elif isinstance(value, list):
            stack.extend(reversed(value))


def extract_microdata_items(root: Element) -> list[Item]:
    """Returns all microdata items, including nested ones, in document order."""
    items: dict[Element, Item] = {}
    elements = root.xpath("/descendant::*[@itemscope or @itemprop]")
    limits.ITEM_COUNT.check(len(elements))
    for element in elements:
        value = element.get("content") or (element.get("href") if element.tag == "link" else None) or element
        if "itemscope" in element.attrib:
            value = items[element] = {
                "@type": element.get("itemtype", "").split()[:_MAX_ATTRIBUTE_TOKENS],
                "@id": element.get("itemid"),
            }
        parent_item = next(map(items.__getitem__, _PARENT_SCOPE(element)), {})
        for name in element.get("itemprop", "").split()[:_MAX_ATTRIBUTE_TOKENS]:
            if not name.startswith("@"):
                parent_item.setdefault(name, []).append(value)
    return list(items.values())


def get_values(item: Item, *names: str) -> list[Any]:
    entries = [item.get(name) for name in names]
    return [
        value for entry in entries for value in (entry if isinstance(entry, list) else [entry]) if value is not None
    ]


def get_child_items(item: Item, *names: str) -> list[Item]:
    """Returns the distinct items in the properties `names`. An answer is often both accepted and suggested."""
    return list({id(value): value for value in get_values(item, *names) if isinstance(value, dict)}.values())


def has_type(item: Item, type_name: str) -> bool:
    return any(isinstance(name, str) and re.split("[/:]", name)[-1] == type_name for name in get_values(item, "@type"))


def get_content(item: Item, *names: str) -> Element | None:
    """Returns the first non-empty property in `names` as an element. Accepts plain text, HTML and escaped HTML."""
    for value in get_values(item, *names):
        if etree.iselement(value):
            return value
        if isinstance(value, str | int) and (text := str(value).strip()):
            if not _HTML_TAG.search(text):
                is_plain, text = not _ESCAPED_HTML_TAG.search(text), decode_entities(text)
                text = html.escape(text).replace("\n", "<br>") if is_plain else text
            return layout.parse_html(text)
    return None


def get_plain_text(item: Item, *names: str) -> str:
    element = get_content(item, *names)
    return "" if element is None else " ".join(line.text for line in layout.render_lines(element, is_item))


def is_item(element: Element) -> bool:
    """Returns whether `element` is a microdata item, whose text is excluded from the enclosing property."""
    return "itemscope" in element.attrib
