from xml.etree import ElementTree

import pytest

from trainer.pages import html

RAW_TEXT = '<script>alert("x")</script> & {0} %s'
ESCAPED_TEXT = "&lt;script&gt;alert(&#34;x&#34;)&lt;/script&gt; &amp; {0} %s"


def test_all_renderers_escape_text():
    fragments = [
        RAW_TEXT,
        html.render_heading(RAW_TEXT),
        html.render_paragraph(RAW_TEXT),
        html.render_table([RAW_TEXT], [[RAW_TEXT]]),
    ]
    fragments += [html.render_turns(RAW_TEXT), html.render_turns(f"{RAW_TEXT}\x1e{RAW_TEXT}")]
    document = html.render_page(RAW_TEXT, *fragments, html.render_plot(lambda axes: None, RAW_TEXT))
    assert "<script" not in document
    assert document.count(ESCAPED_TEXT) == 11


def test_table_aligns_numbers_and_distinguishes_none_from_zero():
    document = html.render_table(["Model", "A", "B"], [["small", 0, None]])
    assert '<td class="text">small</td><td class="numeric">0</td><td class="numeric">–</td>' in document


def test_plot_renders_labels_verbatim_and_is_deterministic():
    names = [r"$\nonsense{$ <b>", "_first", "小さい"]

    def plot_lines(axes):
        axes.axhline(0)
        for name in names:
            axes.plot([0, 1], label=name)
        html.add_legend(axes)

    image = html.render_svg(plot_lines)
    texts = [element.text for element in ElementTree.fromstring(image).iter("{http://www.w3.org/2000/svg}text")]
    assert texts[-3:] == names
    assert image == html.render_svg(plot_lines)


@pytest.mark.parametrize("name", ["runs/2026/" + "glimpse_k10_" * 12, "W" * 70, "a name of many words " * 8, "小" * 50])
def test_long_labels_are_not_truncated_and_do_not_shrink_axes(name):
    def render_with_legend(names):
        def plot_lines(axes):
            captured_axes.append(axes)
            for label in names:
                axes.plot([0, 1], label=label)
            html.add_legend(axes)

        captured_axes = []
        image = ElementTree.fromstring(html.render_svg(plot_lines))
        figure = captured_axes[0].figure
        return image, captured_axes[0].get_position().size * figure.get_size_inches()

    (_, expected_size), (image, size) = render_with_legend(["a"]), render_with_legend([name] * 6)
    assert size == pytest.approx(expected_size, abs=0.15)
    rendered_text = "".join(element.text for element in image.iter("{http://www.w3.org/2000/svg}text"))
    assert rendered_text.replace(" ", "").endswith(name.replace(" ", "") * 6)
