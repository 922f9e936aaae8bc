import base64
import contextlib
import itertools
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.layout import PHONE_VIEWPORT, list_overflowing_elements
from tests.serving.fakes import run_server
from tests.studies.factories import MARKUP_TEXT, create_submission, prepare_study
from trainer import study
from trainer.studies import app, ratings, storage
from trainer.studies.protocols import PROTOCOLS


@contextlib.contextmanager
def run_rating_server(study_dir, port=0):
    stored_study = storage.read_study(study_dir)
    with (
        ratings.RatingStore(study_dir, stored_study) as store,
        run_server(app.create_application(stored_study, store), port) as url,
    ):
        yield url


def submit_name(page, name):
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")


def log_in(page, url, name):
    page.goto(url)
    submit_name(page, name)
    expect(page.locator("#item")).to_be_visible()


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def get_option(page, question_index, label):
    return page.get_by_role("group").nth(question_index).get_by_label(label)


def get_checked_values(page):
    return page.locator("#item :checked").evaluate_all("inputs => inputs.map(input => input.value)")


def read_saved_grades(study_dir):
    saved_ratings = ratings.read_ratings(study_dir, storage.read_study(study_dir))
    return [
        ([grade for reply in rating.grades for grade in reply.values()], rating.preference) for rating in saved_ratings
    ]


def test_keyboard_rating_supports_correction_and_resumption(page, tmp_path):
    study_dir = prepare_study(tmp_path)
    items = storage.read_study(study_dir).items
    with run_rating_server(study_dir) as url:
        log_in(page, url, "R1")
        expect(page.locator("#item .reply")).to_have_text([items[0].prompt, *items[0].replies])
        press_keys(page, "5 1 Backspace 2 5 1 Enter")  # the preference has no fifth option
        expect(page.get_by_role("status")).to_have_text("R1: 1 rated, 2 to go")
        assert read_saved_grades(study_dir) == [([5, 2], "first")]

        page.reload()
        expect(page.locator("#prompt")).to_have_text(items[1].prompt)
        press_keys(page, "3 Enter 4 3 Enter")  # the first Enter is ignored: the form is incomplete
        expect(page.locator("#prompt")).to_have_text(items[2].prompt)

        page.get_by_role("button", name="Change rater").click()
        submit_name(page, "r1")
        page.get_by_role("button", name="Yes").click()
        for index, label in enumerate(["1 Bad", "4 Good", "2 Reply B"]):
            get_option(page, index, label).check()
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Nothing is left")).to_be_visible()
    assert read_saved_grades(study_dir) == [([5, 2], "first"), ([3, 4], "neither"), ([1, 4], "second")]


def test_henderson_page_has_three_questions_per_reply_and_ignores_key_repeat(page, tmp_path):
    study_dir = prepare_study(tmp_path, "--protocol", "henderson", prompts=["Tea?"], systems=["a", "b", "c"])
    with run_rating_server(study_dir) as url:
        log_in(page, url, "R1")
        for _ in range(3):
            page.keyboard.down("1")
        page.keyboard.up("1")
        press_keys(page, "2 3 4 5 1 2 3 4 Enter")
        expect(page.get_by_text("Nothing is left")).to_be_visible()
    assert read_saved_grades(study_dir) == [([1, 2, 3, 4, 5, 1, 2, 3, 4], None)]


@pytest.mark.parametrize("back_key", ["Backspace", "Shift+Tab"])
def test_keys_overwrite_the_questions_that_the_rater_went_back_over(page, tmp_path, back_key):
    study_dir = prepare_study(tmp_path, "--protocol", "henderson", prompts=["Tea?"])
    with run_rating_server(study_dir) as url:
        log_in(page, url, "R1")
        press_keys(page, f"1 1 1 {back_key} {back_key} {back_key} 5 5 5")
        assert get_checked_values(page) == ["5", "5", "5"]
        press_keys(page, "2 2 2 Backspace Backspace 3 Enter")
        expect(page.get_by_text("Nothing is left")).to_be_visible()
    assert read_saved_grades(study_dir) == [([5, 5, 5, 2, 3, 2], None)]


def test_answers_are_retained_until_server_confirms_save(page, tmp_path):
    study_dir = prepare_study(tmp_path)
    with run_rating_server(study_dir) as url:
        log_in(page, url, "R1")
    press_keys(page, "4 2 1 Enter")
    expect(page.get_by_role("alert")).to_contain_text("not confirmed: the server does not answer")
    with run_rating_server(study_dir, urlsplit(url).port):
        press_keys(page, "Enter")
        expect(page.get_by_role("status")).to_have_text("R1: 1 rated, 2 to go")
        expect(page.get_by_role("alert")).to_be_hidden()
    assert read_saved_grades(study_dir) == [([4, 2], "first")]


@pytest.mark.parametrize(("delay_ms", "click_count"), [(0, 1), (0, 2), (600, 2)])
def test_double_click_on_save_does_not_answer_next_item(page, tmp_path, delay_ms, click_count):
    with run_rating_server(prepare_study(tmp_path)) as url:
        log_in(page, url, "R1")
        press_keys(page, "4 2 1")
        if not delay_ms:  # pauses the animation that blocks clicks on the next item
            page.context.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})
            page.get_by_role("button", name="Save").dispatch_event("click")
        else:
            page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("status")).to_contain_text("1 rated")
        page.wait_for_timeout(delay_ms)
        box = get_option(page, 0, "3 Acceptable").bounding_box()
        page.mouse.move(box["x"] + 5, box["y"] + 5)
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        assert get_checked_values(page) == []


def test_pending_save_disables_inputs_and_times_out(page, tmp_path):
    study_dir, pending_routes = prepare_study(tmp_path), []
    page.clock.install()
    with run_rating_server(study_dir) as url:
        log_in(page, url, "R1")
        page.route("**/ratings", lambda route: pending_routes.append(route), times=1)
        press_keys(page, "4 2 1 Enter")
        expect(page.get_by_role("button", name="Saving")).to_be_disabled()
        expect(page.get_by_role("button", name="Change rater")).to_be_disabled()
        expect(get_option(page, 0, "1 Bad")).to_be_disabled()
        press_keys(page, "Backspace 3 Enter")
        assert get_checked_values(page) == ["4", "2", "first"]
        page.clock.fast_forward(10_000)
        expect(page.get_by_role("alert")).to_contain_text("did not answer within 10 seconds")
        page.get_by_role("button", name="Try again").click()
        expect(page.get_by_role("status")).to_contain_text("1 rated")
    assert read_saved_grades(study_dir) == [([4, 2], "first")]


def test_lost_response_shows_alert_and_retry_is_idempotent(page, tmp_path):
    study_dir = prepare_study(tmp_path)
    with run_rating_server(study_dir) as url:
        log_in(page, url, "R1")
        page.route("**/ratings", lambda route: (route.fetch(), route.abort()), times=1)
        press_keys(page, "4 2 1 Enter")
        expect(page.get_by_role("alert")).to_contain_text("It may have been saved")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        assert read_saved_grades(study_dir) == [([4, 2], "first")]
        press_keys(page, "Backspace 3 Enter")
        expect(page.get_by_role("status")).to_contain_text("1 rated")
        expect(page.get_by_role("alert")).to_have_count(0)
    assert read_saved_grades(study_dir) == [([4, 2], "first")]


def test_mixed_pointer_and_keyboard_input_does_not_overwrite_answers(page, tmp_path):
    with run_rating_server(prepare_study(tmp_path)) as url:
        log_in(page, url, "R1")
        get_option(page, 0, "4 Good").click()
        press_keys(page, "2")
        assert get_checked_values(page) == ["4", "2"]
        get_option(page, 0, "5 Excellent").click()  # after a correction, the focus skips answered questions
        press_keys(page, "3 1")
        assert get_checked_values(page) == ["5", "2", "neither"]

        press_keys(page, "Enter")
        expect(page.get_by_role("status")).to_contain_text("1 rated")
        press_keys(page, "ArrowDown ArrowDown Space Tab 1")
        assert get_checked_values(page) == ["3", "1"]


def test_name_in_use_requires_confirmation(page, tmp_path):
    with run_rating_server(prepare_study(tmp_path)) as url:
        log_in(page, url, "R1")
        press_keys(page, "4 2 1 Enter")
        page.get_by_role("button", name="Change rater").click()
        submit_name(page, "r1")
        expect(page.get_by_text("already started as “r1”, and has given 1 rating. Was that you?")).to_be_visible()
        expect(page.locator("#item")).to_be_hidden()
        press_keys(page, "Enter")  # the default button is "No"
        submit_name(page, "R2")
        expect(page.get_by_role("status")).to_have_text("R2: 0 rated, 3 to go")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_mobile_layout_shows_turns_and_rubrics(page, tmp_path, protocol):
    page.set_viewport_size(PHONE_VIEWPORT)
    with run_rating_server(
        prepare_study(tmp_path, "--protocol", protocol, prompts=[f"Tea?\x1e{'No' * 80}.\x1eWhy not?"])
    ) as url:
        log_in(page, url, "R" * 80)
        expect(page.get_by_role("listitem")).to_have_text(["Tea?", f"{'No' * 80}."])
        expect(page.locator("#prompt")).to_have_text("Why not?")
        for index, criterion in enumerate(PROTOCOLS[protocol].criteria * 2):
            expect(page.get_by_role("group").nth(index).locator("label")).to_contain_text(list(criterion.rubric))
        assert list_overflowing_elements(page) == []


def test_report_with_long_names_fits_mobile_viewport(page, tmp_path):
    study_dir = prepare_study(
        tmp_path, prompts=["Tea?"], systems=["runs/" + "glimpse_k10_" * 9, "WIDE" * 20, "小" * 60]
    )
    page.set_viewport_size(PHONE_VIEWPORT)
    with run_rating_server(study_dir) as url:
        log_in(page, url, "R1")
        press_keys(page, "4 2 1 Enter")
        expect(page.get_by_role("status")).to_contain_text("1 rated")
    study.main(["report", "--study", str(study_dir)])
    page.goto((study_dir / "report.html").as_uri())
    assert list_overflowing_elements(page) == []

    for source in page.evaluate("[...document.images].map(image => image.src)"):
        svg = base64.b64decode(source.partition(",")[2]).decode()
        page.set_content("<style>svg { width: 358px; height: auto }</style>" + svg[svg.index("<svg") :])
        svg_box, *text_boxes = page.locator("svg, text").evaluate_all(
            "nodes => nodes.map(node => node.getBoundingClientRect())"
        )
        assert all(svg_box["left"] <= box["left"] and box["right"] <= svg_box["right"] for box in text_boxes)
        assert all(min(box["width"], box["height"]) >= 5 and box["bottom"] <= svg_box["bottom"] for box in text_boxes)
        assert not any(is_overlapping(*pair) for pair in itertools.combinations(text_boxes, 2))


def is_overlapping(first_box, second_box):
    """Ignores overlaps of up to 1.5 pixels, which adjacent lines of text can have."""
    sides = ("left", "right"), ("top", "bottom")
    return all(
        min(first_box[end], second_box[end]) - max(first_box[start], second_box[start]) > 1.5 for start, end in sides
    )


def test_rating_from_another_tab_shows_conflict_and_advances(page, tmp_path):
    study_dir = prepare_study(tmp_path)
    with run_rating_server(study_dir) as url:
        log_in(page, url, "R1")
        page.evaluate(
            "body => fetch('ratings', {method: 'POST', body: JSON.stringify(body)})",
            create_submission(study_dir, "R1", 0),
        )
        press_keys(page, "1 1 3 Enter")
        expect(page.get_by_role("alert")).to_contain_text("already has a rating under your name")
        expect(page.get_by_role("status")).to_have_text("R1: 1 rated, 2 to go")
    assert read_saved_grades(study_dir) == [([4, 2], "first")]


def test_rating_page_and_report_escape_texts_and_names(page, tmp_path):
    study_dir = prepare_study(tmp_path, prompts=[MARKUP_TEXT], systems=[MARKUP_TEXT, "osprey"])
    with run_rating_server(study_dir) as url:
        log_in(page, url, MARKUP_TEXT)
        expect(page.locator("#item .reply")).to_contain_text([MARKUP_TEXT] * 3)
        expect(page.get_by_role("status")).to_contain_text(MARKUP_TEXT)
        assert "osprey" not in page.content()
        press_keys(page, "4 2 1 Enter")
        expect(page.get_by_text("Nothing is left")).to_be_visible()

    study.main(["report", "--study", str(study_dir)])
    page.goto((study_dir / "report.html").as_uri())
    expect(page.get_by_role("row", name=f"{MARKUP_TEXT} 1", exact=True)).to_be_visible()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
