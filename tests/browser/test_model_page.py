import contextlib
import json
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from tests.browser.layout import PHONE_VIEWPORT, list_overflowing_elements
from tests.serving.fakes import EchoModel, run_server

SELECTED_REPLY = ".exchange > .answer"
HTML_MARKUP = '<img src="x"><script>alert(1)</script> & <b>bold</b>'


@contextlib.contextmanager
def serve_model(echo_model, port=0, **options):
    with run_server(echo_model.create_app(**options), port) as url:
        echo_model.url = url
        try:
            yield echo_model
        finally:
            echo_model.release_event.set()


def open_page(page, url):
    page.clock.install()
    page.goto(url)
    page.get_by_label("Seed").fill("7")


@pytest.fixture
def echo_model(page):
    with serve_model(EchoModel(alpha=2.0)) as echo_model:
        open_page(page, echo_model.url)
        yield echo_model


def click_button(page, name):
    page.get_by_role("button", name=name).last.click()


def send_prompt(page, prompt):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Prompt", exact=True).fill(prompt)
    page.keyboard.press("Enter")


def expect_replies(page, *texts):
    expect(page.locator(SELECTED_REPLY + '[aria-busy="false"] .reply')).to_have_text(list(texts))


def test_conversation_history_is_sent_until_it_is_reset(page, echo_model):
    for prompt in "abc":
        send_prompt(page, prompt)
    expect_replies(page, "a 7", "a / a 7 / b 7", "a / a 7 / b / a / a 7 / b 7 / c 7")
    click_button(page, "Start again")
    send_prompt(page, "d")
    expect_replies(page, "d 7")


def test_reply_streams_and_can_be_stopped(page, echo_model):
    send_prompt(page, "first slow")
    expect(page.locator(SELECTED_REPLY + '[aria-busy="true"]')).to_have_text("first")
    click_button(page, "Stop")
    expect(page.locator(SELECTED_REPLY)).to_contain_text("stopped early")
    echo_model.release_event.set()
    send_prompt(page, "on")
    expect_replies(page, "first", "first slow / first / on 7")


def test_conversation_can_continue_from_any_compared_method(page, echo_model):
    send_prompt(page, "hi")
    click_button(page, "Compare methods")
    expect(page.locator(".comparison h2")).to_have_text(["Segment sampling", "Beam search"])
    expect(page.locator(".comparison .reply")).to_have_text(["hi 7", "hi"])
    labels = ["Reranks each drawn segment", "The best-scoring reply found, with alpha 2"]
    expect(page.locator(".comparison h2 + p")).to_have_text(labels)
    click_button(page, "Draw again")
    expect(page.locator(".reply")).to_have_text(["hi 8", "hi 8", "hi"])
    click_button(page, "Go on with this")
    expect(page.locator(".answer")).to_have_text([re.compile(r"^hiBeam search")])
    send_prompt(page, "so")
    expect_replies(page, "hi", "hi / hi / so 7")


def test_comparison_limits_the_length_of_a_chat_models_beam_search(page):
    with serve_model(EchoModel(context_length=2048, max_tokens=1024)) as echo_model:
        open_page(page, echo_model.url)
        send_prompt(page, "hi")
        with page.expect_request(lambda request: "beam_search" in (request.post_data or "")) as request_info:
            click_button(page, "Compare methods")
        assert request_info.value.post_data_json["max_tokens"] == 128
        labels = ["Reranks each drawn segment", "The best-scoring reply found, with max_tokens 128"]
        expect(page.locator(".comparison h2 + p")).to_have_text(labels)


def test_candidate_table_escapes_html_and_fits_a_mobile_viewport(page, echo_model):
    page.set_viewport_size(PHONE_VIEWPORT)
    send_prompt(page, prompt := HTML_MARKUP + "x" * 80)
    click_button(page, "Compare methods")
    page.get_by_text("How segment sampling chose").click()
    page.get_by_text("About this model").click()
    assert [row.locator("th, td").all_inner_texts() for row in page.locator("tr").all()] == [
        ["Segment 1", "log P", "Score"],
        ["Not this", "-3.00", "0.25"],
        [f"Kept: {prompt}", "-4.00", "1.50"],
        ["Segment 2", "log P", "Score"],
        ["Kept: 7", "-1.00", "2.00"],
        ["(the reply ends)", "–", "–"],
    ]
    assert page.locator("main img, main script").count() == 0
    assert list_overflowing_elements(page) == []


def test_long_model_name_fits_a_mobile_viewport(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    with serve_model(EchoModel(supports_system_prompt=True), name=(name := "smollm2_support_" * 8)) as echo_model:
        open_page(page, echo_model.url)
        expect(page.locator("#model")).to_contain_text(name)
        assert list_overflowing_elements(page) == []


def test_page_shows_the_model_name_and_card(page, echo_model):
    expect(page.locator("#model")).to_have_text("echo, version 3")
    page.get_by_text("It reads only your latest prompt.").click()
    expect(page.locator("#card h2")).to_have_text(["A response model", "Decoding"])
    expect(page.locator("#card code")).to_have_text(["echo", "en", re.compile("alpha=2.0")])


def test_blank_prompt_is_rejected_and_truncation_is_reported(page, echo_model):
    send_prompt(page, " \u200b\n")
    expect(page.get_by_role("status")).to_contain_text("The prompt is blank")
    assert echo_model.step_prompts == []
    send_prompt(page, "word " * 21)
    expect(page.locator(SELECTED_REPLY)).to_contain_text("The prompt was too long")


def test_failed_prompt_is_excluded_from_the_history(page, echo_model):
    send_prompt(page, "bad")
    expect(page.locator(SELECTED_REPLY + " .error")).to_have_text("No reply: that row is bad.")
    send_prompt(page, "good")
    expect_replies(page, "good 7")


def test_stalled_request_shows_a_notice_and_a_retry_button(page, echo_model):
    send_prompt(page, "a")
    send_prompt(page, "slow")
    assert echo_model.blocked_event.wait(30)
    page.clock.fast_forward(10_000)
    expect(page.locator(SELECTED_REPLY).last).to_contain_text("the server is busy, or has stalled")
    click_button(page, "Try again")
    echo_model.release_event.set()
    expect_replies(page, "a 7", "a / a 7 / slow 7")


def test_failed_metadata_request_is_reported_and_retried(page, echo_model):
    page.route("**/metadata", lambda route: route.abort())
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.unroute("**/metadata")
    page.clock.fast_forward(3_000)
    expect(page.get_by_role("alert")).to_be_hidden()
    send_prompt(page, "hi")
    expect(page.locator(".reply")).to_have_text(re.compile(r"^hi \d+$"))


@pytest.mark.parametrize("next_model", [EchoModel(version=4), EchoModel(beam_width=9)], ids=["version", "export"])
def test_page_reports_a_shutdown_and_reconnects_with_its_input_intact(page, next_model):
    with serve_model(EchoModel()) as echo_model:
        open_page(page, echo_model.url)
        send_prompt(page, "a")
        send_prompt(page, "slow")
        assert echo_model.blocked_event.wait(30)
        page.get_by_label("Prompt", exact=True).fill("half a thought")
        echo_model.url.stop()
        expect(page.locator(SELECTED_REPLY + " .error")).to_have_text("No reply: the server has stopped.")
        expect(page.get_by_role("alert")).to_contain_text("it has stopped")
    next_model.release_event.set()
    with serve_model(next_model, urlsplit(echo_model.url).port):
        page.clock.fast_forward(3_000)
        expect(page.get_by_role("status")).to_have_text(
            f"The server has a new model: echo, version {next_model.version}."
        )
        expect(page.locator(".error:visible")).to_have_count(0)
        click_button(page, "Try again")
        expect_replies(page, "a 7", "a / a 7 / slow 7")
        assert ["no longer served" in text for text in page.locator(SELECTED_REPLY).all_inner_texts()] == [True, False]
        expect(page.get_by_label("Prompt", exact=True)).to_have_value("half a thought")


def test_errors_are_cleared_after_a_restart_with_the_same_export(page):
    with serve_model(EchoModel()) as echo_model:
        open_page(page, echo_model.url)
        expect(page.locator("#model")).to_have_text("echo, version 3")
    send_prompt(page, "hi")
    expect(page.locator(".error:visible")).to_contain_text(["No reply: the server does not answer", "it has stopped"])
    with serve_model(EchoModel(), urlsplit(echo_model.url).port):
        page.clock.fast_forward(3_000)
        expect(page.locator(".error:visible")).to_have_count(0)
        expect(page.get_by_role("status")).to_be_empty()


def test_comparison_uses_one_version_after_an_undetected_restart(page):
    with serve_model(EchoModel()) as echo_model:
        open_page(page, echo_model.url)
        send_prompt(page, "a b c")
        click_button(page, "Compare methods")
        expect(page.locator(".comparison .reply")).to_have_text(["a b c 7", "a b c"])
        page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")  # stops the polling
    with serve_model(EchoModel(version=4, max_tokens=2), urlsplit(echo_model.url).port):
        click_button(page, "Draw again")
        expect(page.locator(".reply")).to_have_text(["a b"] * 3)
        expect(page.locator("#model")).to_have_text("echo, version 4")


def test_page_prompts_for_the_api_key_and_keeps_it_after_a_reload(page):
    with serve_model(EchoModel(), api_key="sesame") as echo_model:
        open_page(page, echo_model.url)
        for expected_message, key in [
            ("This server needs its API key.", "barley"),
            ("That is not this server’s", "sesame"),
        ]:
            expect(page.get_by_role("alert")).to_contain_text(expected_message)
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
        expect(page.get_by_label("API key")).to_be_hidden()
        open_page(page, echo_model.url)
        send_prompt(page, "hi")
        expect_replies(page, "hi 7")


@pytest.mark.parametrize("failure", ["connection", "stream", "stop"])
def test_reply_is_kept_if_drawing_again_does_not_replace_it(page, echo_model, failure):
    send_prompt(page, "a")
    expect_replies(page, "a 7")
    chunk = {"system_fingerprint": "", "choices": [{"delta": {"content": "partial"}}]}
    handlers = {
        "connection": lambda route: route.abort(),
        "stream": lambda route: route.fulfill(body=f"data: {json.dumps(chunk)}\n\n"),
        "stop": lambda route: None,
    }
    page.route("**/chat/completions", handlers[failure], times=1)
    click_button(page, "Draw again")
    if failure == "stop":
        click_button(page, "Stop")
    else:
        expect(page.locator(SELECTED_REPLY + " .error")).to_have_text("No new reply: the server does not answer.")
    expect(page.locator(SELECTED_REPLY)).to_contain_text("seed\u00a07")
    send_prompt(page, "b")
    expect_replies(page, "a 7", "a / a 7 / b 7")


def test_each_failed_prompt_can_be_retried_with_the_replies_before_it(page, echo_model):
    page.route("**/chat/completions", lambda route: route.abort(), times=2)
    send_prompt(page, "slow")
    send_prompt(page, "b")
    retry_buttons = page.get_by_role("button", name="Try again")
    expect(retry_buttons).to_have_count(2)
    retry_buttons.first.click()
    expect(retry_buttons).to_have_count(0)
    echo_model.release_event.set()
    retry_buttons.click()
    expect_replies(page, "slow 7", "slow / slow 7 / b 7")


def test_double_click_activates_a_button_once(page, echo_model):
    page.get_by_label("Prompt", exact=True).fill("a slow")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(SELECTED_REPLY + '[aria-busy="true"]')).to_have_text("a")
    echo_model.release_event.set()
    expect_replies(page, "a slow 7")
    page.get_by_role("button", name="Compare methods").dblclick()
    expect(page.locator(".comparison .reply")).to_have_text(["a slow 7", "a slow"])


def test_page_follows_a_long_reply_until_the_user_scrolls_up(page, echo_model):
    page.set_viewport_size(PHONE_VIEWPORT)
    send_prompt(page, "x" * 2000)
    expect(page.get_by_role("button", name="Draw again")).to_be_in_viewport(ratio=1)
    assert (
        page.get_by_role("button", name="Draw again").bounding_box()["y"] < page.locator("footer").bounding_box()["y"]
    )
    click_button(page, "Compare methods")
    expect(page.locator(".comparison .reply")).to_have_count(2)
    expect(page.locator(".comparison h2").first).to_be_in_viewport()

    click_button(page, "Start again")
    send_prompt(page, "x" * 2000 + " slow")
    expect(page.locator(".reply")).to_contain_text("xxx")
    page.evaluate("new Promise(done => { scrollTo(0, 0); addEventListener('scrollend', done) })")
    echo_model.release_event.set()
    expect(page.locator(".reply")).to_contain_text("slow 7")
    assert page.evaluate("scrollY") == 0


def test_focus_stays_on_a_control_after_enter_on_each_button(page, echo_model):
    def press_enter(name):
        page.get_by_role("button", name=name).last.press("Enter")

    prompt_field = page.get_by_label("Prompt", exact=True)
    send_prompt(page, "a")
    press_enter("Draw again")
    expect_replies(page, "a 8")
    expect(page.get_by_role("button", name="Draw again")).to_be_focused()
    press_enter("Compare methods")
    expect(page.get_by_role("button", name="Go on with this")).to_have_count(2)
    press_enter("Go on with this")
    expect(prompt_field).to_be_focused()
    page.route("**/chat/completions", lambda route: None)
    send_prompt(page, "b")
    for name in ("Stop", "Try again"):
        press_enter(name)
        expect(prompt_field).to_be_focused()


def test_reload_keeps_the_conversation_and_the_fields_until_a_reset(page):
    with serve_model(EchoModel(supports_system_prompt=True)) as echo_model:
        open_page(page, echo_model.url)
        page.get_by_label("System prompt").fill("Brief:")
        send_prompt(page, "a")
        send_prompt(page, "slow")
        expect(page.locator(".reply").last).to_have_text("Brief: a / Brief: a 7 /")
        page.get_by_label("Prompt", exact=True).fill("b")
        page.reload()
        echo_model.release_event.set()
        expect_replies(page, "Brief: a 7", "Brief: a / Brief: a 7 /")
        expect(page.locator(SELECTED_REPLY).last).to_contain_text("stopped early")
        click_button(page, "Send")
        expect(page.locator(".reply").last).to_contain_text("Brief: a / Brief: a 7 / slow / Brief: a")
        click_button(page, "Start again")
        page.reload()
        send_prompt(page, "c")
        expect_replies(page, "Brief: c 7")


def test_system_prompt_is_hidden_and_not_sent_if_the_model_does_not_support_one(page, echo_model):
    page.evaluate("sessionStorage.system = 'From another model.'")
    page.reload()
    send_prompt(page, "a")
    expect_replies(page, "a 7")
    expect(page.get_by_label("System prompt")).to_be_hidden()


def test_page_of_an_allowed_origin_can_call_the_api(page):
    with (
        run_server(HTMLResponse("<p>Elsewhere")) as other_site,
        serve_model(EchoModel(), allow_origin=[other_site], api_key="sesame") as echo_model,
    ):
        page.goto(other_site)
        headers = {"Authorization": "Bearer sesame", "Content-Type": "application/json", "X-Stainless-Lang": "js"}
        options = {"method": "POST", "headers": headers, "body": '{"signature_name": "beam_search", "inputs": ["hi"]}'}
        result = page.evaluate(
            "([url, options]) => fetch(url, options).then(response => response.json())",
            [echo_model.url + "/v1/models/echo:predict", options],
        )
    assert result["outputs"]["response"] == ["hi"]


def test_cross_site_request_does_not_reach_the_model(page, echo_model):
    predict = page.url + "v1/models/echo:predict"
    with run_server(HTMLResponse("<p>Elsewhere")) as other_site:
        page.goto(other_site)
        body = '{"signature_name": "beam_search", "inputs": ["hi"]}'
        with page.expect_response(predict) as response_info:
            page.evaluate("([url, body]) => { fetch(url, {method: 'POST', mode: 'no-cors', body}) }", [predict, body])
    assert (response_info.value.status, echo_model.step_prompts) == (403, [])
