"""Builds subtitle files. A cue is either a text, which starts 2 seconds after the previous cue, or (start, text)."""

from xml.sax.saxutils import escape


def assign_times(cues):
    start = 0
    for cue in cues:
        start, text = cue if isinstance(cue, tuple) else (start + 2, cue)
        yield start, start + 1.9, text


def format_timestamp(seconds, decimal_separator=","):
    return f"{int(seconds // 3600):02}:{int(seconds // 60 % 60):02}:{seconds % 60:06.3f}".replace(
        ".", decimal_separator
    )


def make_srt(*cues):
    return "".join(
        f"{number}\n{format_timestamp(start)} --> {format_timestamp(end)}\n{text}\n\n"
        for number, (start, end, text) in enumerate(assign_times(cues), 1)
    )


def make_vtt(*cues):
    blocks = (
        f"cue-{start}\n{format_timestamp(start, '.')[3:]} --> {format_timestamp(end, '.')[3:]} line:0\n{text}"
        for start, end, text in assign_times(cues)
    )
    return "WEBVTT\n\n" + "\n\nNOTE not speech\n\n".join(blocks) + "\n"


def make_ass(*cues, style="Default", names=()):
    header = "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"
    events = (
        f"Dialogue: 0,{format_timestamp(start, '.')[1:-1]},{format_timestamp(end, '.')[1:-1]},"
        f"{style},{names[index] if names else ''},0,0,0,,{text}"
        for index, (start, end, text) in enumerate(assign_times(cues))
    )
    return header + "".join(event.replace("\n", r"\N") + "\n" for event in events)


def make_opus_xml(*cues, is_tokenized=True, discs=None):
    """Each line of a cue becomes one sentence, tokenized at spaces if `is_tokenized`."""
    sentences = []
    for number, (start, end, text) in enumerate(assign_times(cues), 1):
        lines = [escape(line) for line in text.split("\n")]
        if is_tokenized:
            lines = ["".join(f"\n<w>{token}</w>" for token in line.split()) + "\n" for line in lines]
        lines[0] = f'<time id="T{number}S" value="{format_timestamp(start)}" />{lines[0]}'
        lines[-1] += f'<time id="T{number}E" value="{format_timestamp(end)}" />'
        sentences += [f"<s>{line}</s>\n" for line in lines]
    meta = f"<meta><subtitle><language>English</language><cds>{discs}</cds></subtitle></meta>" if discs else ""
    return f'<?xml version="1.0" encoding="utf-8"?>\n<document>\n{"".join(sentences)}{meta}</document>\n'


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
