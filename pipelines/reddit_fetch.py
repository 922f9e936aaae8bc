"""Collects subreddits through Reddit's API, into a directory that pipelines.reddit_pairs reads.

Credentials come from praw_client_id and praw_client_secret in the environment, or from praw.ini.
Reddit issues them only to applications that it has approved manually.
Run it again to resume, or to add new threads and those whose number of comments has changed.
"""

from collections.abc import Sequence

from pipelines import api
from pipelines.fetch.settings import ListingConfig
from schemas.support import cli, settings


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m pipelines.reddit_fetch", __doc__)
    add_argument = parser.add_argument
    add_argument(
        "--subreddit",
        nargs="+",
        action="extend",
        required=True,
        dest="subreddits",
        metavar="NAME",
        help="subreddits to fetch, as NAME or r/NAME",
    )
    add_argument("--output", required=True, metavar="DIR", help="output directory, with one file per thread")
    add_argument("--overwrite", action="store_true", help="fetch saved threads again, to pick up edits and deletions")
    settings.add_flags(parser, ListingConfig, "listing")
    api.fetch_reddit(**vars(parser.parse_args(argv)))


if __name__ == "__main__":
    cli.run_command(main)
