"""Render HTML templates with embedded figures."""

import re
import warnings
from base64 import b64encode
from functools import cache
from io import StringIO
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Limits per artist, above which a raster image is smaller than the vector paths.
_MAX_VECTOR_MARKERS, _MAX_VECTOR_VERTICES = 150, 20_000
_SVG_RC_PARAMS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "svg.image_inline": True,
    "savefig.bbox": None,
}


def render_template(template: str, **values: Any) -> str:
    return _create_jinja_environment().get_template(template).render(**values)


@cache
def _create_jinja_environment() -> Environment:
    loader = PackageLoader("ppl_models.plots")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["to_data_url"] = to_data_url
    return environment


def to_data_url(figure: Figure) -> str:
    """Encode `figure` as an SVG data URL. Text stays text, so that the browser's fonts can render any script."""
    for axes in figure.axes:
        for artist in axes.get_children():
            if isinstance(artist, Line2D | Collection) and _needs_rasterising(artist):
                artist.set_rasterized(True)
    with matplotlib.rc_context(_SVG_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure.savefig(svg := StringIO(), format="svg", dpi=130, metadata={"Date": None})
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", svg.getvalue())  # XML forbids these control characters
    text = re.sub(r' [dxy]="[^"<>]*"', lambda match: re.sub(r"(?<=\.\d\d)\d+| (?=\n)", "", match[0]), text)
    return "data:image/svg+xml;base64," + b64encode(re.sub(r"\n +", "\n", text).encode(errors="replace")).decode()


def _needs_rasterising(artist: Line2D | Collection) -> bool:
    if isinstance(artist, Line2D):
        return len(artist.get_path()) > (
            _MAX_VECTOR_VERTICES if artist.get_marker() in ("None", "") else _MAX_VECTOR_MARKERS
        )
    paths = artist.get_paths()
    marker_count = max(len(paths), len(artist.get_offsets()))  # type: ignore[arg-type]
    return marker_count > _MAX_VECTOR_MARKERS or sum(map(len, paths)) > _MAX_VECTOR_VERTICES
