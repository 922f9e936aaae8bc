"""The stages that survey a curated source's whole input for contact details, before any of it is masked."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import msgspec
import numpy as np

from pipelines.mining import steps
from pipelines.mining.masking import contacts, generated_ids
from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import MiningStats
from pipelines.runtime.job import Job
from pipelines.runtime.output import OutputDirectory
from pipelines.runtime.shuffle import Bucket, GroupByBucket, Shuffle
from pipelines.sources.base import BaseSource, Source
from schemas.support import storage


class _BucketSurvey(NamedTuple):
    bucket_index: int
    mentions: np.ndarray
    invertible_ids: np.ndarray
    checksum: int  # The sum of the conversations' hashes, which is independent of their order.


def add_survey_stages(
    records: beam.PCollection,
    job: Job,
    shuffle: Shuffle,
    source: BaseSource,
    settings: MiningSettings,
    output: OutputDirectory,
) -> beam.PCollection:
    """Returns `records`, such that a later GroupByKey waits until the file at `steps.get_survey_path` is written.

    A side input would be simpler, but Dask recomputes one, with all its upstream stages, for each partition.
    """
    if not (path := steps.get_survey_path(source, settings, output)):
        return records
    barrier = (
        records
        | "Group for the survey" >> GroupByBucket(job, shuffle)
        | job.map("Find contact details", _survey_bucket, source)
        | "Key surveys" >> beam.Map(lambda survey: (0, survey)).with_output_types(tuple[int, Any])
        | "Group surveys" >> beam.GroupByKey()
        | "Write the survey" >> beam.FlatMap(_write_survey, path)
    )
    return (records, barrier) | "Wait for the survey" >> beam.Flatten()


def _survey_bucket(source: Source[Any], bucket: Bucket) -> Iterator[_BucketSurvey]:
    mentions, invertible_ids, checksum = [], [], 0
    for conversations in steps.assemble_bucket(source, bucket, MiningStats()):
        mentions.append(contacts.find_mentions(conversations))
        invertible_ids.append(generated_ids.find_invertible_ids(conversations))
        checksum += sum(
            contacts.hash_text("".join([conversation.id, *(turn.text for turn in conversation.turns)]))
            for conversation in conversations
        )
    yield _BucketSurvey(bucket.index, np.concatenate(mentions), np.concatenate(invertible_ids), checksum)


def _write_survey(grouped_surveys: tuple[int, Iterable[Any]], path: str) -> Iterable[Any]:
    surveys = {survey.bucket_index: survey for survey in grouped_surveys[1]}.values()  # A retry may repeat a bucket.
    hash_sets = contacts.find_shared_contacts(np.concatenate([survey.mentions for survey in surveys]))
    id_key = sum(survey.checksum for survey in surveys).to_bytes(16)
    invertible_ids = np.concatenate([survey.invertible_ids for survey in surveys])
    id_replacements = generated_ids.build_id_replacements(invertible_ids, id_key)
    storage.write_bytes(path, msgspec.msgpack.encode(contacts.ContactSurvey(*hash_sets, id_key, id_replacements)))
    return ()
