"""Family-specific figures. Each module defines `iter_panels(fits)`, and a family selects one by `plot_module_name`."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from ppl_models.plots.fit_protocol import FitProtocol
from ppl_models.plots.style import ReportPanel, format_date_axes


def iter_panels(fits: Mapping[str, FitProtocol]) -> Iterator[ReportPanel]:
    """Yield the panels for `fits` of one model, keyed by display name, starting with the main figure.

    The first fit is the reference for the others.
    """
    family = next(iter(fits.values())).family
    if family is not None and family.plot_module_name is not None:
        table = family.get_training_inputs()
        for panel in import_module(f"{__name__}.{family.plot_module_name}").iter_panels(fits):
            format_date_axes(panel.figure, () if table is None else table.attrs.get("dates", ()))
            yield panel
