"""Pictures of models and data. Each function draws on the axes `ax`, or on new ones, and returns
them."""

from boltzkit.io.formats import PICTURES
from boltzkit.io.images import image_shape
from boltzkit.plotting.canvas import save
from boltzkit.plotting.checks import code_map, correlations, means, principal_components
from boltzkit.plotting.series import forecast, learning_curve, surprise
from boltzkit.plotting.tiles import (
    filters,
    lag_links,
    mosaic,
    samples,
    save_gif,
    sequence,
    strips,
    video_shape,
)
from boltzkit.plotting.units import couplings, hidden_activity, logo, topics

__all__ = [
    "PICTURES",
    "code_map",
    "correlations",
    "couplings",
    "filters",
    "forecast",
    "hidden_activity",
    "image_shape",
    "lag_links",
    "learning_curve",
    "logo",
    "means",
    "mosaic",
    "principal_components",
    "samples",
    "save",
    "save_gif",
    "sequence",
    "strips",
    "surprise",
    "topics",
    "video_shape",
]
