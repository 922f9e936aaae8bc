"""The rating server. It never reads the key, so it cannot reveal which system generated a reply."""

import logging
from collections.abc import Collection
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from schemas.formats.ratings import RatingSubmission
from schemas.formats.study import Study
from trainer.pages import web
from trainer.studies.assignment import Assignments
from trainer.studies.protocols import GRADES, PROTOCOLS
from trainer.studies.ratings import RatingStore, is_complete, normalize_name

MAX_NAME_LENGTH = 80
_ALREADY_RATED_MESSAGE = (
    "this item already has a rating under your name, which is kept. It was submitted before the page was reloaded, "
    "from another tab, or by another rater with the same name"
)


class _LoginRequest(msgspec.Struct):
    rater: str


def create_application(study: Study, store: RatingStore, host_names: Collection[str] = ()) -> Starlette:
    """No handler awaits between reading and updating `assignments`, so concurrent requests need no lock."""
    protocol = PROTOCOLS[study.protocol]
    fingerprint = study.compute_fingerprint()
    assignments = Assignments(study, store.initial_ratings)

    def build_page_state(rater: str) -> dict[str, Any]:
        index = assignments.assign_item(rater)
        return {
            "study": fingerprint,
            "grades": list(GRADES),
            "criteria": [criterion._asdict() for criterion in protocol.criteria],
            "side_by_side": protocol.side_by_side,
            "rated": assignments.count_ratings(rater),
            "left": len(assignments.list_available_items(rater)),
            "item": None if index is None else {"number": index, **msgspec.structs.asdict(study.items[index])},
        }

    async def handle_next(request: Request) -> Response:
        login = await web.read_json(request, _LoginRequest)
        _validate_name(login.rater)
        is_name_in_use = assignments.has_rater(login.rater)
        return web.create_json_response(build_page_state(login.rater) | {"name_in_use": is_name_in_use})

    async def handle_rating(request: Request) -> Response:
        submission = await web.read_json(request, RatingSubmission)
        _validate_name(submission.rater)
        if submission.study != fingerprint:
            raise HTTPException(409, "the item belongs to another study")
        if not is_complete(submission, study):
            raise HTTPException(400, "the rating must have exactly one answer for each question of its item")
        previous = assignments.get_rating(submission.rater, submission.item)
        if previous is None:  # otherwise the request is a retry or a conflict
            _save_rating(submission, store)
            assignments.add_rating(submission)
        elif (previous.grades, previous.preference) != (submission.grades, submission.preference):
            raise HTTPException(409, _ALREADY_RATED_MESSAGE)
        return web.create_json_response(build_page_state(submission.rater))

    routes = [Route("/next", handle_next, methods=["POST"]), Route("/ratings", handle_rating, methods=["POST"])]
    return web.create_application(routes, "trainer.studies", host_names)


def _validate_name(rater: str) -> None:
    if len(rater) > MAX_NAME_LENGTH or not normalize_name(rater):
        raise HTTPException(400, f"the rater name must have 1 to {MAX_NAME_LENGTH} characters")


def _save_rating(submission: RatingSubmission, store: RatingStore) -> None:
    try:
        store.append(submission)
    except OSError as error:
        logging.getLogger(__name__).error("A rating could not be saved: %s", error)
        raise HTTPException(503, "the server cannot write to its disk; contact the study's administrator") from None
