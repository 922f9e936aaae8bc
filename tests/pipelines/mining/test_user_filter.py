import threading

import numpy as np
import pytest
from apache_beam.internal import pickler

import pipelines
from pipelines.mining import user_function
from schemas.support.errors import UserError
from tests.pipelines.mining_helpers import read_mining_result
from tests.pipelines.sources.reddit.dumps import generate_threads, mine_rows, write_dump


def parse_filter(spec):
    return user_function.UserFunction.parse("--drop_if", spec)


def flag_digit_three(texts):
    return ["3" in text for text in texts]


def assert_filtered(result, name):
    assert result.report.dropped == {"starts_conversation": 4, "user_filter": 2, "prompt_dropped": 1}
    assert "3" not in f"{result.pairs} {result.report.samples}"
    assert result.report.settings["drop_if"] == name


def test_unpicklable_lambda_reaches_forked_workers(tmp_path):
    lock = threading.Lock()
    pipelines.mine(
        "reddit",
        write_dump(tmp_path / "RC_1", generate_threads(5)),
        tmp_path / "pairs",
        drop_if=lambda texts: lock and np.array(flag_digit_three(texts)),
        beam_flags=["--direct_num_workers=2"],
    )
    assert_filtered(read_mining_result(tmp_path / "pairs"), "<lambda>")


def test_flag_accepts_a_module_or_a_file(tmp_path):
    assert_filtered(
        mine_rows(tmp_path, generate_threads(5), "--drop_if", f"{__name__}:flag_digit_three"),
        f"{__name__}:flag_digit_three",
    )
    (tmp_path / "banned_digits.py").write_text("DIGIT = '3'")
    (script := tmp_path / "rules.py").write_text(
        "from banned_digits import DIGIT\ndef flag_texts(texts): return (DIGIT in text for text in texts)"
    )
    assert_filtered(
        mine_rows(tmp_path, generate_threads(5), "--drop_if", f"{script}:flag_texts", "--direct_num_workers=2"),
        "rules.py:flag_texts",
    )


def test_file_source_is_pickled_with_the_filter(tmp_path):
    (script := tmp_path / "rules.py").write_text("def flag_short(texts): return [len(text) < 2 for text in texts]")
    pickled = pickler.dumps(parse_filter(f"{script}:flag_short"))
    script.unlink()
    user_function._load_module.cache_clear()
    assert pickler.loads(pickled).flag_items(["a", "bb"], "text") == [True, False]


def test_unpicklable_function_is_rejected():
    generator = (n for n in range(3))
    with pytest.raises(UserError, match="cannot be pickled for the workers"):
        parse_filter(lambda texts: generator).check_picklable(pickler.dumps)


def test_texts_are_passed_in_ordered_batches():
    batch_sizes = []
    texts = list(map(str, range(600)))
    results = parse_filter(lambda batch: batch_sizes.append(len(batch)) or flag_digit_three(batch)).flag_items(
        texts, "text"
    )
    assert (results, batch_sizes) == (flag_digit_three(texts), [256, 256, 88])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (lambda texts: [True], r"returned 1 value\(s\) for 2 text"),
        (lambda texts: "bad" in texts, "returned a bool for 2 text"),
        (lambda texts: None, "returned a NoneType"),
        (lambda texts: np.array([0.1, 0.9]), "returned a float for a text"),
        (lambda texts: [{"label": "fine"}] * 2, "returned a dict for a text"),
        (lambda texts: texts.lower(), "<lambda> raised AttributeError: 'list' object"),
        ("rules", "must be a function, module:function or file.py:function"),
        ("absent.py:bad", "cannot be loaded: FileNotFoundError"),
        ("absent:bad", "cannot be loaded: ModuleNotFoundError"),
        ("math:bad", "cannot be loaded: AttributeError"),
        ("math:pi", "pi is not a function"),
    ],
)
def test_invalid_function_raises_user_error(spec, message):
    with pytest.raises(UserError, match=f"^--drop_if .*{message}"):
        parse_filter(spec).flag_items(["a", "b"], "text")


def test_worker_exception_is_one_line_and_writes_nothing(tmp_path):
    def raise_error(texts):
        raise ValueError("out of\nmemory")

    dump = write_dump(tmp_path / "RC_1", generate_threads(2))
    with pytest.raises(UserError, match=r"^--drop_if raise_error raised ValueError: out of memory$"):
        pipelines.mine("reddit", dump, tmp_path / "pairs", drop_if=raise_error, beam_flags=["--direct_num_workers=2"])
    assert not (tmp_path / "pairs").exists()
