"""The library's matplotlib style, for use in your own figures.

`COLOURS` and `NAMES` map each inference method to its colour and label. `PALETTE` is Okabe and Ito's colour-blind-safe
palette, and `ALARMING` is the colour of a failed check.
"""

from ppl_models.plots.method_style import COLOURS, NAMES
from ppl_models.plots.style import ALARMING, PALETTE, use

__all__ = ["ALARMING", "COLOURS", "NAMES", "PALETTE", "use"]
