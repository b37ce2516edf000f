"""Format Markdown tables and lists of names, and save compact figures."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from tabulate import tabulate


def format_markdown_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate(rows, columns, "github", stralign=None, disable_numparse=True)


def format_name_list(names: Iterable[str]) -> str:
    return "; ".join(names) or "none"


def save_figure(figure: Figure, path: Path) -> None:
    """Save `figure` as a palette PNG, which is a third of the size of a full-colour PNG."""
    figure.savefig(buffer := BytesIO(), format="png", dpi=110)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)
