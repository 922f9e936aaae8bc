import asyncio
import copy
import json
import types

import httpx
import pytest

from tests.serving.fakes import EchoModel
from trainer.serving import tasks
from trainer.serving.metrics import ServerMetrics
from trainer.serving.scheduler import Scheduler

PREDICT_PATH = "/v1/models/echo:predict"


class SchedulerHarness:
    """A scheduler and its model, without a server."""

    def __init__(self, batch_size=8, max_rows=256):
        self.echo_model, self.scheduler = EchoModel(), Scheduler(batch_size, max_rows, ServerMetrics())

    def stream_outputs(self, *prompts, method="beam_search", **settings):
        rows = [{"prompt": prompt} for prompt in prompts]
        return self.scheduler.stream_outputs(
            tasks.create_generation_task(self.echo_model, method, {"max_tokens": 20} | settings), rows
        )

    async def generate_responses(self, *prompts, **options):
        return [row["response"] for row in [rows async for rows in self.stream_outputs(*prompts, **options)][-1]]

    async def score_pairs(self, *pairs):
        rows = [{"prompt": prompt, "response": response} for prompt, response in pairs]
        return await self.scheduler.run_to_completion(tasks.create_scoring_task(self.echo_model, "score", {}), rows)

    async def send_while_blocked(self, request):
        """Sends `request` while the model is blocked on the word "slow"."""
        await asyncio.to_thread(self.echo_model.blocked_event.wait, 60)
        asyncio.get_running_loop().call_soon(self.echo_model.release_event.set)
        return await request


def run_concurrently(*requests):
    async def gather_results():
        return await asyncio.gather(*requests, return_exceptions=True)

    return asyncio.run(gather_results())


def test_rows_with_equal_tasks_share_a_batch_and_return_to_their_requests():
    harness = SchedulerHarness(batch_size=3)
    responses = run_concurrently(
        harness.generate_responses(*"ab"),
        harness.generate_responses("x", method="explain"),
        harness.generate_responses("y", alpha=1),
        harness.generate_responses(*"cde"),
    )
    assert responses == [["a", "b"], ["x"], ["y"], ["c", "d", "e"]]
    assert harness.echo_model.step_prompts == [["a", "b", "c"], ["x"], ["y"], ["d", "e"]]


def test_short_request_runs_between_the_steps_of_a_long_request():
    harness, long_prompt = SchedulerHarness(batch_size=2), "1 slow 3 4"
    run_concurrently(
        harness.generate_responses(*[long_prompt] * 4), harness.send_while_blocked(harness.generate_responses("short"))
    )
    assert harness.echo_model.step_prompts == [[long_prompt] * 2] * 2 + [["short"]] + [[long_prompt] * 2] * 6


@pytest.mark.parametrize("task_type", ["reply", "score"])
def test_short_request_waits_for_only_one_row_of_a_long_scoring_request(task_type):
    harness = SchedulerHarness()
    long_pairs = [(prompt, "word " * 400) for prompt in ["1", "slow", "3", "4"]]
    short_request = (
        harness.generate_responses("short") if task_type == "reply" else harness.score_pairs(("short", "word"))
    )
    run_concurrently(harness.score_pairs(*long_pairs), harness.send_while_blocked(short_request))
    assert harness.echo_model.step_prompts == [["1"], ["slow"], ["short"], ["3"], ["4"]]


def test_long_prompts_wait_until_their_tokens_fit():
    harness, prompt = SchedulerHarness(), "a b " + "x" * 9000
    job = types.SimpleNamespace(shards=types.SimpleNamespace(system=""))
    harness.echo_model.about = copy.replace(harness.echo_model.about, context_length=8192, job=job)
    responses = run_concurrently(*(harness.generate_responses(prompt) for _ in range(9)))
    assert responses == [[prompt]] * 9
    # Each batch takes three steps. The third batch starts only after the first has ended.
    assert [len(step) for step in harness.echo_model.step_prompts] == [4] * 6 + [1] * 3


def test_short_prompts_wait_until_a_large_kv_cache_has_room():
    harness = SchedulerHarness()
    harness.echo_model.about = copy.replace(harness.echo_model.about, parameters=0, cache_bytes_per_token=6 * 10**6)
    # A batch's cache holds 500 tokens, and a row needs 20 and another 20 for each of 5 beams.
    run_concurrently(*(harness.generate_responses("a b c") for _ in range(9)))
    assert [len(step) for step in harness.echo_model.step_prompts] == [4] * 6 + [1] * 3


def test_requests_that_must_run_alone_leave_room_for_others():
    harness = SchedulerHarness()
    harness.echo_model.about = copy.replace(harness.echo_model.about, context_length=30)
    run_concurrently(*(harness.generate_responses(f"{name} 2 3 4 5") for name in "abc"))
    assert "".join(step[0][0] for step in harness.echo_model.step_prompts).startswith("a" + "ab" + "abc")


def test_small_requests_do_not_starve_a_large_one():
    harness = SchedulerHarness(batch_size=32)
    harness.echo_model.about = copy.replace(harness.echo_model.about, parameters=0, cache_bytes_per_token=6 * 10**6)

    async def send_small_requests(word_count):
        for _ in range(10):
            await harness.generate_responses(" ".join(["small"] * word_count), alpha=word_count / 10)

    run_concurrently(*map(send_small_requests, range(2, 10)), harness.generate_responses("large", beam_width=20))
    # The first eight requests fill the memory. The large one needs half of it, which is free within seven cycles.
    assert harness.echo_model.step_prompts.index(["large"]) < 7 * 8


def test_batch_size_is_bounded_by_token_count():
    harness = SchedulerHarness(batch_size=32)
    run_concurrently(
        harness.generate_responses(*"abcde", method="explain", segment_beams=100, segment_length=40)
    )  # 16,000 tokens per row
    run_concurrently(harness.score_pairs(*[("p" * 1000, "r" * 100)] * 12))  # the prompt counts once
    run_concurrently(harness.generate_responses(*["p" * 100_000] * 3))
    assert [len(step) for step in harness.echo_model.step_prompts] == [2, 2, 1, 10, 2, 2, 1]


def test_at_most_twice_the_batch_size_runs_concurrently():
    harness = SchedulerHarness(batch_size=1)
    run_concurrently(*(harness.generate_responses(f"{name} 2 3 4") for name in "abc"))
    assert (
        "".join(step[0][0] for step in harness.echo_model.step_prompts) == "a" + "ab" + "ab" + "abc" + "bc" + "c" + "c"
    )


def test_canceled_request_runs_no_more_steps():
    harness = SchedulerHarness()

    async def cancel_after_one_step():
        stream = harness.stream_outputs("1 2 3 4 5 6")
        await anext(stream)
        await stream.aclose()
        await harness.generate_responses("later on")

    assert run_concurrently(cancel_after_one_step()) == [None]
    assert harness.echo_model.step_prompts[-2:] == [["later on"]] * 2
    assert len(harness.echo_model.step_prompts) <= 4


def test_invalid_row_fails_only_its_own_request():
    harness = SchedulerHarness()
    first, second, third = run_concurrently(
        harness.generate_responses("a"), harness.generate_responses("b", "bad"), harness.generate_responses(*"cd")
    )
    assert (first, second.status_code, third) == (["a"], 400, ["c", "d"])


def test_request_that_exceeds_the_queue_capacity_is_rejected_entirely():
    harness = SchedulerHarness(max_rows=3)
    _, second, _ = run_concurrently(
        harness.generate_responses(*"ab"), harness.generate_responses(*"cd"), harness.generate_responses("e")
    )
    assert second.status_code == 503
    assert harness.echo_model.step_prompts == [["a", "b", "e"]]


def _build_body(*prompts):
    return {"signature_name": "beam_search", "instances": prompts}


@pytest.fixture
def run_while_blocked():
    """Runs a scenario while the model is blocked on one request, and returns the prompts of each step."""

    def run_scenario(scenario):
        echo_model = EchoModel()
        application = echo_model.create_app(max_rows=2)

        async def run_session():
            async with httpx.AsyncClient(
                transport=httpx.ASGITransport(application), base_url="http://localhost"
            ) as client:
                slow_request = asyncio.create_task(client.post(PREDICT_PATH, json=_build_body("slow")))
                await asyncio.to_thread(echo_model.blocked_event.wait, 60)
                try:
                    await scenario(application, client, echo_model.release_event.set)
                finally:
                    echo_model.release_event.set()
                assert (await slow_request).status_code == 200
                assert (await client.post(PREDICT_PATH, json=_build_body("later"))).status_code == 200

        asyncio.run(run_session())
        return echo_model.step_prompts

    return run_scenario


def test_overload_returns_503_immediately_while_status_still_responds(run_while_blocked):
    async def send_requests(application, client, release):
        requests = [asyncio.create_task(client.post(PREDICT_PATH, json=_build_body("a", "b"))) for _ in range(2)]
        [rejected], [queued] = await asyncio.wait(requests, return_when=asyncio.FIRST_COMPLETED)
        assert (rejected.result().status_code, rejected.result().headers["retry-after"]) == (503, "1")
        assert (await client.get("/v1/models/echo")).status_code == 200
        release()
        assert (await queued).status_code == 200

    assert run_while_blocked(send_requests) == [["slow"], ["a", "b"], ["later"]]


def test_rows_of_a_disconnected_client_are_never_decoded(run_while_blocked):
    async def send_requests(application, client, release):
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": json.dumps(_build_body("a", "b")).encode()})
        messages.put_nowait({"type": "http.disconnect"})
        scope = {"type": "http", "method": "POST", "path": PREDICT_PATH, "headers": [(b"host", b"localhost")]}
        await application(scope, messages.get, asyncio.Queue().put)

    assert run_while_blocked(send_requests) == [["slow"], ["later"]]
