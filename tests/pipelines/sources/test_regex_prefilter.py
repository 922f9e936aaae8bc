import re

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.regex_prefilter import compile_prefiltered_search, search_lowercase

PATTERN = r"(?i)\b(?:edit(?! (?:the|a) file)|the \w+ tags?(?=\W*$))\b|(?<!\w)\+1"
WORDS = ["Edit", "the", "a", "file", "tag", "café", "é", "+1", " ", " ", " ", "\n", "."]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=8).map("".join), min_size=20))
def test_results_match_re_search(texts):
    texts += ["the café tag.", "éedit", "edit the file", "edit a line", "a+1"]
    expected = [bool(re.search(PATTERN, text)) for text in texts]
    assert list(map(compile_prefiltered_search(PATTERN), texts)) == expected
    assert search_lowercase(pa.array(texts), PATTERN).tolist() == expected
