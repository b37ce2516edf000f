"""Classic Bayesian models on PyMC, with a verdict on every fit.

Names are imported on first use, so that the command line can answer `--help` without loading PyMC.
"""

import lazy_loader

from ppl_models.utils.garbage_collection import pause_garbage_collection as _pause_garbage_collection

_load_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _pause_garbage_collection()(_load_attribute)
