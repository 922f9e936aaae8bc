import copy

import pytest
from matplotlib.figure import Figure

from tests.evaluation.test_report import create_metrics
from trainer.evaluation import plots

METHODS = ("segment_sample", "beam_search", "sample")


def create_method_metrics(replies):
    """Like `create_metrics`, with the same results for each of `METHODS`."""
    metrics = create_metrics(replies)
    for name, model in metrics.models.items():
        metrics.models[name] = copy.replace(model, methods=dict.fromkeys(METHODS, model.methods["sample"]))
    return metrics


def plot_lengths(metrics):
    plots.plot_lengths(metrics, axes := Figure().subplots())
    return axes


@pytest.mark.parametrize(("length", "limit", "scale"), [(0, 10, "linear"), (32, 40, "linear"), (905, 910, "symlog")])
def test_length_axis_ends_at_the_longest_reply(length, limit, scale):
    axes = plot_lengths(create_metrics({"a": ["x" * 5, "x" * length]}))
    assert axes.get_lines()[0].get_xydata()[-2:].tolist() == [[limit - 10, 50], [limit, 0]]
    assert (axes.get_xlim(), axes.get_xscale()) == ((0, limit), scale)


def test_color_identifies_the_model_and_dash_pattern_the_method():
    *lines, reference_line = plot_lengths(create_method_metrics(dict.fromkeys("abc", ("Yes.",)))).get_lines()
    colors, patterns = [line.get_color() for line in lines], [str(line._unscaled_dash_pattern) for line in lines]
    assert colors == [color for color in dict.fromkeys(colors) for _ in METHODS]
    assert patterns == list(dict.fromkeys(patterns)) * 3
    assert reference_line.get_color() not in colors


def test_models_keep_distinct_styles_in_training_curves_without_the_untrained_model():
    metrics = create_metrics(dict.fromkeys("abcdefgh", ("Yes.",)))
    metrics.models["a"] = copy.replace(metrics.models["a"], curve=[])
    plots.plot_training_curves(metrics, "step", axes := Figure().subplots())
    length_colors = {line.get_label()[0]: line.get_color() for line in plot_lengths(metrics).get_lines()[1:-1]}
    assert {line.get_label(): line.get_color() for line in axes.get_lines()} == length_colors
    assert len({(line.get_color(), line.get_marker()) for line in axes.get_lines()}) == 7
