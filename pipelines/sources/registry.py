"""Maps source names to classes. Imports are lazy, because each source has its own dependencies."""

import pkgutil

from pipelines.sources.base import BaseSource
from schemas.support.errors import UserError

SOURCES = {
    "cornell": "pipelines.sources.cornell:Cornell",
    "reddit": "pipelines.sources.reddit.source:Reddit",
    "stackexchange": "pipelines.sources.stackexchange.source:StackExchange",
    "subtitles": "pipelines.sources.subtitles.source:Subtitles",
    "table": "pipelines.sources.tables.source:Tables",
    "web": "pipelines.sources.web.source:Web",
}


def get_source_class(name: str | type[BaseSource]) -> type[BaseSource]:
    if not isinstance(name, str):
        return name
    if name not in SOURCES:
        raise UserError(f"unknown source {name!r}; choose from {', '.join(SOURCES)}")
    return pkgutil.resolve_name(SOURCES[name])
