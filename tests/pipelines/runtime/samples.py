"""A small model-written input for every mining command."""

from tests.pipelines.sources.reddit.dumps import THREAD, encode_json_lines
from tests.pipelines.sources.test_cornell import CONVERSATIONS, LINES

_POSTS_XML = """<posts>
<row Id="1" PostTypeId="1" Score="2" CreationDate="2020-01-01T00:00:00" Title="Why is my bread so dense?" Body="" />
<row Id="2" PostTypeId="2" ParentId="1" Score="5" CreationDate="2020-01-02T00:00:00" Body="Your yeast may be old." />
</posts>"""
_SUBTITLES_SRT = "1\n00:00:01,000 --> 00:00:03,000\n- Where did you leave the keys?\n- They are on the table.\n"
_FAQ_HTML = """<html><script type="application/ld+json">{"@context": "https://schema.org", "@type": "FAQPage",
"mainEntity": [{"@type": "Question", "name": "When does the bakery open?",
"acceptedAnswer": {"@type": "Answer", "text": "We open at seven every morning."}}]}</script></html>"""

SAMPLES = {
    "cornell_pairs": {"movie_lines.txt": LINES.encode(), "movie_conversations.txt": CONVERSATIONS.encode()},
    "reddit_pairs": {"RC_2015-04": encode_json_lines(THREAD)},
    "stackexchange_pairs": {"cooking.stackexchange.com/Posts.xml": _POSTS_XML.encode()},
    "subtitle_pairs": {"film.srt": _SUBTITLES_SRT.encode()},
    "table_pairs": {"faq.csv": b"question,answer\nWhen do you open?,At seven every morning.\n"},
    "web_pairs": {"faq.html": _FAQ_HTML.encode()},
}


def write_sample(command, directory):
    for name, content in SAMPLES[command].items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory
