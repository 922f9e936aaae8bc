import html

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.html_text import convert_html_to_text
from pipelines.sources.quotations import normalize_for_matching
from pipelines.sources.references import IMAGE_PLACEHOLDER


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<p>Use <code>List&lt;T&gt;</code></p><p>Then\nrun it.</p>", "Use List<T>\n\nThen run it."),
        ("un<b>fit</b>, <a href='http://x.test' title=\"a > b\">see</a>.", "unfit, see."),
        ("<ul><li>one<li>two</ul>three<BR>four", "- one\n- two\n\nthree\nfour"),
        ("<ol start=3><li><p>a</p><ul><li>b</li></ul></li><li>c<br>d</li></ol>", "3. a\n\n  - b\n4. c\n  d"),
        ("<table><tr><td>a</td><td>b</td></tr><tr><td>c</td></tr></table>", "a | b\nc"),
        ("It is <s>red</s> blue<img alt='sky'><script>x()</script><!-- lang: c -->", f"It is blue {IMAGE_PLACEHOLDER}"),
        (
            "So:<pre><code>if a &lt; b:\n    <b>go</b>()\n\n</code></pre>Done",
            "So:\n\n```\nif a < b:\n    go()\n```\n\nDone",
        ),
        ("<pre>```\nx\n```</pre>", "````\n```\nx\n```\n````"),
        ("<ol><li><pre>ls</pre></li></ol>", "1. \n\n```\nls\n```"),
        ('See <a href="https://x.test/?a&amp;b">this page</a>.', "See this page (https://x.test/?a&b)."),
        ("a&nbsp;&amp;amp; b < c", "a &amp; b < c"),
        ("<p>&#x10;</p>", ""),
        ("", ""),
    ],
)
def test_html_converts_to_visible_text(markup, expected):
    assert convert_html_to_text(markup) == expected


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("10<sup>6</sup> and 10<SUP>-3</SUP>", "10^6 and 10^-3"),
        ("<i>x</i><sup><i>n</i> + 1</sup>, (a+b)<sup>2</sup>, 2<sup>e</sup>", "x^(n + 1), (a+b)^2, 2^e"),
        ("2<sup>2<sup>3</sup></sup>", "2^(2^3)"),
        ("10 <sup>6</sup>", "10^6"),
        ("101<sub>2</sub> and x<sub>i</sub>", "101_2 and x_i"),
        ("1<sup>st</sup> H<sub>2</sub>O<sup>®</sup>", "1st H2O®"),
        ("Bye. <sup>Small print</sup>", "Bye. Small print"),
    ],
)
def test_superscripts_and_subscripts_get_operators(markup, expected):
    assert convert_html_to_text(markup) == expected


@pytest.mark.parametrize(
    ("quotation", "expected"),
    [
        ("<p>is it <i>SAFE</i></p>", "No."),
        ("I left the pot [...] overnight… is it safe", "No."),
        ("I left the pot on the stove overnight.<br>That was brave.", "That was brave.\n\nNo."),
        ("<p>Keep cool.</p><p>Safe.</p>", "“Keep cool.\n\nSafe.”\n\nNo."),
        ("<blockquote>on the stove</blockquote>", "No."),
    ],
)
def test_only_quotations_of_ancestors_are_removed(quotation, expected):
    ancestor_texts = [normalize_for_matching("I left the pot on the stove overnight. Is it safe?")]
    assert (
        convert_html_to_text(f"<blockquote>{quotation}</blockquote><p>No.</p>", ancestor_texts=ancestor_texts)
        == expected
    )


def test_output_is_linear_in_nesting_depth():
    assert len(convert_html_to_text("<ul><li><blockquote>a" * 5_000)) < 20 * 5_000


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"])))
def test_escaped_text_round_trips(text):
    assert convert_html_to_text(f"<p>{html.escape(text)}</p>") == " ".join(text.split())
