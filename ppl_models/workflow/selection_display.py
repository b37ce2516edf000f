"""Text and HTML representations of model selection results."""

from html import escape
from typing import Any

from ppl_models.utils.display import escape_control_characters


class SelectionReprMixin:
    """Mixin that displays a result's `title`, `notes`, `table` and `verdict`."""

    def __repr__(self: Any) -> str:
        table = self.table.to_string(float_format="{:.4g}".format)
        return escape_control_characters("\n".join([self.title, *self.notes, table, f"Verdict: {self.verdict}"]))

    def _repr_html_(self: Any) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in (self.title, *self.notes))
        return str(lines + self.table.to_html(float_format="{:.4g}".format) + self.verdict._repr_html_())
