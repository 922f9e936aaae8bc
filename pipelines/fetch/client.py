"""A PRAW client that retries rate-limited requests, and error messages for Reddit's API errors."""

import configparser
import itertools
import os
import sys
import time
from http import HTTPStatus
from typing import Any, override
from urllib.parse import quote

import praw
import prawcore
from praw.config import Config
from requests import Response

from schemas.support.errors import UserError
from schemas.support.terminal import print_note

MAX_RETRIES = 8
MAX_RETRY_DELAY_SECONDS = 900  # Reddit counts requests over ten minutes, so a longer wait is a block, not a rate limit.


def create_client() -> praw.Reddit:
    """Returns a client set up by `praw.ini` and the `praw_*` environment variables. Sends no request."""
    # PRAW reads these URLs only from praw.ini. Ignoring the environment's values would send the credentials to a host
    # that the user did not choose.
    settings: dict[str, Any] = {key: url for key in ("oauth_url", "reddit_url") if (url := os.getenv(f"praw_{key}"))}
    site = os.getenv("praw_site") or "DEFAULT"  # noqa: SIM112
    try:
        config = Config(site)
    except configparser.NoSectionError:
        raise UserError(f"praw.ini has no section [{site}]: add it, or change praw_site") from None
    except (configparser.Error, ValueError):
        # The parser's own message quotes the line, which may contain a secret.
        raise UserError(
            "praw.ini cannot be read: it needs a [DEFAULT] line, then each 'key=value' once, "
            "in UTF-8 with no byte-order mark"
        ) from None
    for key in ("client_id", "client_secret"):
        if not getattr(config, key):
            raise UserError(
                f"no Reddit {key}: set praw_{key} in the environment, or {key} under [{site}] in praw.ini "
                "(praw_site names another section). Reddit issues credentials only to applications that it has "
                "approved manually, under its Responsible Builder Policy; pipelines.reddit_pairs needs none for dumps"
            )
    settings["user_agent"] = config.user_agent or _build_user_agent(config)
    return praw.Reddit(site, requestor_class=_RetryingRequestor, check_for_updates=False, **settings)


def _build_user_agent(config: Config) -> str:
    """Reddit's API rules ask for a unique "<platform>:<app ID>:<version> (by /u/<username>)"."""
    user_agent = f"python:glimpse.{config.client_id}:1"
    if not config.username:
        print_note("Reddit asks that the User-Agent name your account: set praw_username, or praw_user_agent")
        return user_agent
    return f"{user_agent} (by /u/{quote(config.username.removeprefix('/').removeprefix('u/'))})"


class _RetryingRequestor(prawcore.Requestor):
    """Retries on HTTP 429. PRAW throttles itself, but another client of the account can exhaust the rate limit."""

    @override
    def request(self, *args: Any, **options: Any) -> Response:
        for attempt in itertools.count():
            response = super().request(*args, **options)
            if response.status_code != HTTPStatus.TOO_MANY_REQUESTS or attempt == MAX_RETRIES:
                break
            seconds = _compute_retry_delay(response, attempt)
            if seconds > MAX_RETRY_DELAY_SECONDS:
                break
            print(f"Reddit's rate limit was exceeded: retrying in {seconds:.0f} s", file=sys.stderr)
            time.sleep(seconds)
        if response.status_code == HTTPStatus.OK and not response.content.lstrip().startswith((b"{", b"[")):
            raise prawcore.BadJSON(response)  # PRAW's login does not check this.
        return response


def _compute_retry_delay(response: Response, attempt: int) -> float:
    header_value = response.headers.get("retry-after") or response.headers.get("x-ratelimit-reset") or ""
    return max(float(header_value) if header_value.replace(".", "", 1).isdecimal() else 0, 2**attempt)


def is_resource_error(error: prawcore.PrawcoreException) -> bool:
    """Returns whether the error concerns only one subreddit or thread, so that other requests may succeed."""
    return isinstance(
        error, prawcore.Forbidden | prawcore.NotFound | prawcore.Redirect | prawcore.UnavailableForLegalReasons
    )


def format_api_error(error: prawcore.PrawcoreException) -> str:
    """Returns the cause and the fix. Never quotes the request, which contains the credentials."""
    match error:
        case prawcore.OAuthException():
            return f"Reddit rejected the login ({error.error}): check username and password, or omit both"
        case prawcore.RequestException():
            return f"Reddit could not be reached ({type(error.original_exception).__name__}): check the network"
        case prawcore.Redirect() | prawcore.NotFound():  # An unknown subreddit redirects to a search.
            return f"it is {_get_denial_reason(error.response) or 'not on Reddit: check the spelling'}"
        case prawcore.Forbidden() if reason := _get_denial_reason(error.response):
            return f"it is {reason}: only an approved or opted-in account can read it"
        case prawcore.InsufficientScope():
            return "the refresh token lacks the 'read' scope: create a token with that scope"
        case prawcore.BadJSON():
            return "the response was not JSON: check for a proxy or a captive portal"
        case prawcore.ResponseException():
            status = error.response.status_code
            return f"Reddit returned HTTP {status}: {_HINTS_BY_STATUS.get(status, 'try again later')}"
    return f"PRAW failed with {type(error).__name__}"


_HINTS_BY_STATUS: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "check refresh_token, if one is set",
    HTTPStatus.UNAUTHORIZED: "check client_id and client_secret",
    HTTPStatus.FORBIDDEN: "check that Reddit has approved the app for API access, and give it its own user_agent",
    HTTPStatus.TOO_MANY_REQUESTS: "the rate limit was not reset; stop other clients of this app and try again later",
    HTTPStatus.UNAVAILABLE_FOR_LEGAL_REASONS: "it is blocked in this country",
}


def _get_denial_reason(response: Response) -> str | None:
    """Returns Reddit's reason for denying access to a subreddit: private, quarantined, gated or banned."""
    try:
        return response.json().get("reason")
    except ValueError:
        return None
