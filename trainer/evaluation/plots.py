"""Draws figures 2c and 2d of Shao et al. on matplotlib axes."""

from typing import TYPE_CHECKING, Any, Literal

from schemas.formats.metrics import LengthMetrics, Metrics
from trainer.evaluation.tables import iterate_systems
from trainer.pages import html

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DASH_PATTERNS = ((), (4, 1.5), (1, 1.5), (5, 1.5, 1, 1.5), (8, 3), (4, 1.5, 1, 1.5, 1, 1.5), (2, 4))  # in line widths
_MARKERS = "osD^v"
_MAX_LINEAR_RATIO = 8  # of the maximum length to the lowest 90th percentile of any system
_LOG_TICKS = (0, *(factor * 10**exponent for exponent in range(1, 7) for factor in (1, 3)))


def plot_lengths(metrics: Metrics, axes: "Axes") -> None:
    """A line's color identifies the model, and its dash pattern the method."""
    systems = list(iterate_systems(metrics))
    methods = list(dict.fromkeys(method for _, method, _ in systems))
    lengths = [reply_metrics.length for _, _, reply_metrics in systems]
    max_length = max(_find_threshold(length, 0) for length in lengths)
    for name, method, reply_metrics in systems:
        if reply_metrics is metrics.corpus:
            style: dict[str, Any] = {"color": "black", "linestyle": "-", "linewidth": 3, "alpha": 0.3}
        else:
            dash_pattern = _DASH_PATTERNS[methods.index(method) % len(_DASH_PATTERNS)]
            style = _get_model_style(metrics, name) | {"linestyle": (0, dash_pattern)}
        fractions = {x: fraction for x, fraction in reply_metrics.length.share_above.items() if x <= max_length}
        percentages = [100 * fraction for fraction in fractions.values()]
        axes.plot(list(fractions), percentages, label=f"{name} {method}".strip(), **style)
    # On a linear axis, one long reply or one verbose model would merge the other lines.
    if max_length > _MAX_LINEAR_RATIO * min(_find_threshold(length, 0.1) for length in lengths):
        axes.set_xscale("symlog", linthresh=10, linscale=0.3)
        axes.set_xticks(_LOG_TICKS, map(str, _LOG_TICKS))
    axes.set(xlabel="Length in characters", ylabel="Replies that are longer (%)", xlim=(0, max_length), ylim=(0, 101))
    html.add_legend(axes)


def plot_training_curves(metrics: Metrics, x_field: Literal["step", "minutes"], axes: "Axes") -> None:
    for name, model in metrics.models.items():
        if model.curve:
            x_values = [getattr(point, x_field) for point in model.curve]
            style: dict[str, Any] = {"marker": ".", "linestyle": "-"} | _get_model_style(metrics, name)
            axes.plot(x_values, [point.bits_per_character for point in model.curve], label=name, **style)
    axes.set(xlabel=x_field.capitalize(), ylabel="Validation bits per character", xlim=(0, None))
    html.add_legend(axes)


def _find_threshold(length: LengthMetrics, max_fraction: float) -> int:
    """Returns the first positive length that at most `max_fraction` of the replies exceed."""
    return min(x for x, fraction in length.share_above.items() if x > 0 and fraction <= max_fraction)


def _get_model_style(metrics: Metrics, name: str) -> dict[str, Any]:
    """A model has the same color in every plot. Markers distinguish the models that have to share a color."""
    cycle, color_index = divmod(list(metrics.models).index(name), len(html.COLORS))
    marker_style = {"marker": _MARKERS[(cycle - 1) % len(_MARKERS)], "markersize": 4, "markevery": 0.1} if cycle else {}
    return {"color": html.COLORS[color_index], **marker_style}
