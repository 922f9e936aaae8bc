"""The Python API, with one function per command. Beam and TensorFlow are imported lazily."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from pipelines.fetch.settings import ListingConfig, parse_subreddit_name
from pipelines.ranking.settings import PreferenceSettings
from pipelines.views.settings import SampleOptions
from schemas.support import settings as setting_fields
from schemas.support import tensorflow_import
from schemas.support.errors import convert_file_errors
from schemas.support.paths import PathLike, to_absolute, to_path_list

if TYPE_CHECKING:
    from pipelines.chat.writer import Summary
    from pipelines.ranking.pipeline import Summary as PreferenceSummary
    from pipelines.sources.base import BaseSource
    from schemas.formats.manifest import Manifest
    from schemas.formats.pair import Report


class ArrowTable(Protocol):
    """A table that supports Arrow's stream interface, as those of pyarrow, pandas and Polars do."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


@convert_file_errors()
def fetch_reddit(subreddits: str | Sequence[str], output: PathLike, *, overwrite: bool = False, **settings: Any) -> int:
    """Downloads threads from Reddit's API to a directory that `mine` reads. Returns the number of threads saved.

    Args:
        overwrite: Whether to download already saved threads again.
        settings: The flags of `pipelines.reddit_fetch`, such as `sort="top"`.
    """
    listing, subreddit_names = (
        setting_fields.build_config(ListingConfig, settings),
        dict.fromkeys(map(parse_subreddit_name, to_path_list(subreddits))),
    )

    from pipelines.fetch import client
    from pipelines.fetch.collect import ThreadCollector
    from pipelines.fetch.store import ThreadStore

    return ThreadCollector(client.create_client(), ThreadStore(os.fspath(output)), overwrite).collect_all(
        subreddit_names, listing
    )


@convert_file_errors()
def describe(folder: PathLike, **settings: Any) -> str:
    """Describes the contents and provenance of an output directory. `settings` are the flags of `pipelines.show`."""
    options = setting_fields.build_config(SampleOptions, settings)
    from pipelines.views.describe import describe_directory

    return "\n\n".join(describe_directory(to_absolute(folder), options))


@convert_file_errors()
def mine(
    source: "str | type[BaseSource]",
    inputs: PathLike | Sequence[PathLike] | Iterable[Mapping[str, Any]] | ArrowTable,
    output: PathLike,
    *,
    overwrite: bool = False,
    beam_flags: Sequence[str] = (),
    **settings: Any,
) -> "Report | None":
    """Mines one source's files into a pair directory.

    Args:
        source: "reddit", "stackexchange", "subtitles", "cornell", "web", "table", or your own `Source` subclass.
        inputs: Files, directories or globs; or a DataFrame, an Arrow table or a list of dicts.
        overwrite: Whether to replace an earlier run in `output`, once this one is complete.
        beam_flags: Beam pipeline options, such as `["--runner=DaskRunner"]`.
        settings: The flags of the source's command, such as `language="de"`.

    Returns:
        The output directory's report, or None after Dataflow's `--dry_run`.
    """
    from pipelines.mining.settings import MiningSettings
    from pipelines.sources.registry import get_source_class

    reader_class = get_source_class(source)
    setting_fields.reject_unknown_settings(
        settings, setting_fields.get_setting_names(reader_class) + setting_fields.get_setting_names(MiningSettings)
    )
    reader = setting_fields.build_config(reader_class, setting_fields.pop_fields(settings, reader_class))
    mining_settings = MiningSettings(
        **{**reader_class.shared_defaults, **setting_fields.validate_fields(MiningSettings, settings)}
    )

    from pipelines.mining import pipeline
    from pipelines.mining.memory_input import open_input_paths
    from pipelines.runtime.options import parse_beam_options

    has_explicit_shares = any(settings.get(name) is not None for name in ("validation_share", "test_share"))
    options = parse_beam_options(beam_flags)
    with open_input_paths(inputs, is_local_runner=pipeline.uses_local_runner(options)) as paths:
        return pipeline.run_pipeline(
            reader, mining_settings, paths, os.fspath(output), overwrite, options, has_explicit_shares
        )


@convert_file_errors()
def make_shards(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    overwrite: bool = False,
    beam_flags: Sequence[str] = (),
    **settings: Any,
) -> "Manifest | None":
    """Tokenizes pair directories into shuffled TFRecord shards, with their vocabulary.

    Args:
        inputs: Pair directories, or globs of them.
        overwrite: Whether to replace an earlier run in `output`, once this one is complete.
        beam_flags: Beam pipeline options, such as `["--temp_location=/scratch"]`.
        settings: The flags of `pipelines.glimpse_shards`, such as `history=2`.

    Returns:
        The output directory's manifest, or None after Dataflow's `--dry_run`.
    """
    from pipelines.shards.options import ShardOptions

    shard_options = setting_fields.build_config(ShardOptions, settings)

    from pipelines.runtime.options import parse_beam_options
    from pipelines.shards.inputs import open_directories

    pipeline_options = parse_beam_options(beam_flags)
    directories = open_directories(to_path_list(inputs), shard_options.weights)
    vocabulary = shard_options.load_vocabulary()
    config = shard_options.resolve_config(vocabulary)

    tensorflow_import.import_tensorflow()
    from pipelines.shards import pipeline

    return pipeline.build_shards(directories, config, vocabulary, os.fspath(output), overwrite, pipeline_options)


@convert_file_errors()
def write_messages(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    overwrite: bool = False,
    whole_conversations: bool = False,
) -> "Summary":
    """Converts pair directories to chat `messages` in JSON Lines, with one file per split.

    Args:
        inputs: Pair directories, or globs of them.
        overwrite: Whether to replace an earlier run in `output`, once this one is complete.
        whole_conversations: Whether to write one line per root-to-leaf path, instead of one per pair.
    """
    from pipelines.chat import writer

    return writer.write_messages(to_path_list(inputs), os.fspath(output), overwrite, whole_conversations)


@convert_file_errors()
def write_preferences(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    overwrite: bool = False,
    beam_flags: Sequence[str] = (),
    **settings: Any,
) -> "PreferenceSummary | None":
    """Converts the votes in pair directories to `prompt`, `chosen` and `rejected` messages, with one file per split.

    Args:
        inputs: Pair directories, or globs of them.
        overwrite: Whether to replace an earlier run in `output`, once this one is complete.
        beam_flags: Beam pipeline options, such as `["--runner=DaskRunner"]`.
        settings: The flags of `pipelines.preferences`, such as `max_per_prompt=1`.

    Returns:
        The output directory's summary, or None after Dataflow's `--dry_run`.
    """
    preference_settings = setting_fields.build_config(PreferenceSettings, settings)

    from pipelines.ranking import pipeline
    from pipelines.runtime.options import parse_beam_options

    options = parse_beam_options(beam_flags)
    return pipeline.write_preferences(to_path_list(inputs), os.fspath(output), preference_settings, overwrite, options)
