from schemas.formats.metrics import (
    CurvePoint,
    DatasetSummary,
    LikelihoodMetrics,
    Metrics,
    ModelMetrics,
    ReplyMetrics,
    ReplyRecord,
)
from trainer.decoding.settings import GenerationConfig
from trainer.evaluation import diversity, length, report


def create_metrics(replies):
    """Returns synthetic metrics for `replies`, which maps a job name to its replies."""
    counts = dict.fromkeys(["pairs", "spelt_pairs", "replies"], 2)
    data = DatasetSummary(shards="shards", split="test", left_out_as_seen=0, left_out_as_too_long=0, trials=0, **counts)
    metrics_by_job = {
        name: ReplyMetrics(None, length.compute_length_metrics(texts), diversity.compute_diversity(texts), 0, 0)
        for name, texts in replies.items()
    }
    job_fields = {"job_dir": "job", "preset": "tiny", "unit": "word", "parameters": 9, "step": 20, "minutes": 1}
    job_fields |= {
        "curve": [CurvePoint(10, 0.5, 3, 2.5), CurvePoint(20, 1, 2, 2)],
        "likelihood": LikelihoodMetrics(2, 2),
    }
    models = {
        name: ModelMetrics(**job_fields, glimpse_length=10, n_choose_k={}, methods={"sample": reply_metrics})
        for name, reply_metrics in metrics_by_job.items()
    }
    null_fields = dict.fromkeys(["baseline", "marginal", "random_prompts"])
    corpus = ReplyMetrics(None, length.compute_length_metrics(["Yes."]), diversity.compute_diversity(["Yes."]), 0, 0)
    return Metrics(seed=0, decoding=GenerationConfig(), data=data, models=models, bm25=[], corpus=corpus, **null_fields)


def test_report_defines_glimpse_length_and_renders_each_turn():
    record = ReplyRecord(prompt="Tea?\x1eNo.", response="Yes.", replies={"a": {"sample": "Why?"}})
    page = report.render_page(create_metrics({"a": ["Why?"]}), [record])
    assert page.index("Glimpse K is how many tokens") < page.index(">Glimpse K<")
    assert "<div><small>Turn 1</small> Tea?</div><div><small>Turn 2</small> No.</div>" in page
