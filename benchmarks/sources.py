"""Times the other mining jobs against a baseline that only decompresses and parses, at two sizes.

    python -m benchmarks.sources --stackexchange SITE.7z --opus DIRECTORY --table FILE --web DIRECTORY [--copies N]

Each input is replicated N times and then 10 N times, in the download format: a solid bzip2 .7z of a site's posts,
comments and users, a zip of OPUS's XML, JSON Lines of messages, and a directory of pages. The copies have new ids,
except for the pages, whose copies are extracted and then dropped as duplicates.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import msgspec
import py7zr
from lxml import etree

from benchmarks.mining import measure_command
from pipelines.sources.files import InputFile

TABLES = ("Comments.xml", "Posts.xml", "Users.xml")
_ID = re.compile(rb'( (?:Id|ParentId|PostId|UserId|OwnerUserId)=")(\d+)')
_IDS_PER_COPY = 10**7


def replicate_site(archive: Path, copies: int, directory: Path) -> Path:
    with py7zr.SevenZipFile(archive) as site:
        site.extract(directory, list(TABLES))
    output_archive = directory / "scaled.stackexchange.com.7z"
    with py7zr.SevenZipFile(output_archive, "w", filters=[{"id": py7zr.FILTER_BZIP2}]) as site:
        for table in (directory / name for name in TABLES):
            content = table.read_bytes()
            start, end = content.index(b"<row"), content.rindex(b"</")
            with table.open("wb") as file:
                file.write(content[:start])
                file.writelines(_offset_ids(content[start:end], copy * _IDS_PER_COPY) for copy in range(copies))
                file.write(content[end:])
            site.write(table, table.name)
            table.unlink()
    return output_archive


def _offset_ids(rows: bytes, offset: int) -> bytes:
    return _ID.sub(lambda match: b"%b%d" % (match[1], int(match[2]) + offset), rows)


def replicate_films(source: Path, copies: int, directory: Path) -> Path:
    films = [InputFile.local(path).read_bytes() for path in sorted(source.rglob("*.xml*"))]
    with zipfile.ZipFile(directory / "en.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for index, film in enumerate(films * copies):
            archive.writestr(f"OpenSubtitles/xml/en/2000/{index}/1.xml", film)
    return directory / "en.zip"


def replicate_table(table: Path, copies: int, directory: Path) -> Path:
    rows = list(map(json.loads, InputFile.local(table).read_bytes().splitlines()))
    with open(output_path := directory / "chats.jsonl", "w") as file:
        for index, row in enumerate(rows * copies):
            messages = [message | {"content": f"{message['content']} {index}"} for message in row["messages"]]
            print(json.dumps({"id": index, "messages": messages}), file=file)
    return output_path


def replicate_pages(source: Path, copies: int, directory: Path) -> Path:
    (output_directory := directory / "pages").mkdir()
    for index, page in enumerate(sorted(source.rglob("*.html")) * copies):
        shutil.copyfile(page, output_directory / f"{index}.html")
    return output_directory


class _RowParser(py7zr.io.NullIO):
    def __init__(self) -> None:
        self._parser = etree.XMLPullParser(tag="row", recover=True)

    def write(self, data: bytes | bytearray) -> int:
        self._parser.feed(bytes(data))
        for _, row in self._parser.read_events():
            row.items()
            row.getparent().remove(row)
        return len(data)


class _RowParserFactory(py7zr.io.WriterFactory):
    def create(self, filename: str) -> py7zr.io.Py7zIO:
        return _RowParser()


def parse_site(archive: Path) -> None:
    with py7zr.SevenZipFile(archive) as site:
        site.extractall(factory=_RowParserFactory())


def parse_films(archive: Path) -> None:
    parser = etree.XMLParser(recover=True, collect_ids=False)
    with zipfile.ZipFile(archive) as films:
        for film in films.infolist():
            etree.fromstring(films.read(film), parser)


def parse_table(table: Path) -> None:
    with table.open("rb") as lines:
        for line in lines:
            msgspec.json.decode(line)


def parse_pages(directory: Path) -> None:
    for page in directory.iterdir():
        etree.HTML(page.read_bytes())


def print_row(job: str, archive: Path, run_baseline: Callable[[Path], None]) -> None:
    output = archive.with_name("pairs")
    metrics = measure_command(
        [sys.executable, "-m", f"pipelines.{job}", "--input", str(archive), "--output", str(output)]
    )
    job_seconds = metrics["cpu_seconds"]
    start = time.process_time()
    run_baseline(archive)
    baseline_seconds = time.process_time() - start
    report = json.loads((output / "_report.json").read_text())
    input_bytes = sum(path.stat().st_size for path in (archive.iterdir() if archive.is_dir() else [archive]))
    print(
        f"| `{job}` | {input_bytes / 1e6:.0f} | {report['input']:,} | {report['kept']:,} "
        f"| {job_seconds:.1f} | {baseline_seconds:.2f} | {job_seconds / baseline_seconds:.1f} "
        f"| {metrics['wall_seconds']:.1f} | {metrics['peak_pss_mb']:.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stackexchange", type=Path, metavar="SITE.7z", help="a small site's archive")
    parser.add_argument("--opus", type=Path, metavar="DIRECTORY", help="OPUS's XML files, plain or compressed")
    parser.add_argument("--table", type=Path, metavar="FILE", help="JSON Lines with a `messages` column")
    parser.add_argument("--web", type=Path, metavar="DIRECTORY", help="HTML pages")
    parser.add_argument("--copies", type=int, default=2, metavar="N", help="copies in the smaller run (default: 2)")
    flags = parser.parse_args()
    if not (flags.stackexchange or flags.opus or flags.table or flags.web):
        parser.error("pass at least one of --stackexchange, --opus, --table and --web")

    print("| Job | Input, MB | Turns | Pairs | CPU, s | Baseline, s | Ratio | Wall, s | Peak PSS, MB |")
    print("|---" * 9 + "|")
    for job, source, replicate, run_baseline in (
        ("stackexchange_pairs", flags.stackexchange, replicate_site, parse_site),
        ("subtitle_pairs", flags.opus, replicate_films, parse_films),
        ("table_pairs", flags.table, replicate_table, parse_table),
        ("web_pairs", flags.web, replicate_pages, parse_pages),
    ):
        for copies in (flags.copies, 10 * flags.copies) if source else ():
            with tempfile.TemporaryDirectory() as directory:
                print_row(job, replicate(source, copies, Path(directory)), run_baseline)


if __name__ == "__main__":
    main()
