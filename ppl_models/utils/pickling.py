"""Make results picklable for multiprocessing, although their PyMC models and closures require cloudpickle."""

from collections.abc import Callable
from functools import _lru_cache_wrapper, lru_cache
from io import BytesIO
from typing import Any

import cloudpickle


class CloudpickleMixin:
    """Mixin that makes an instance picklable by the standard `pickle`, which `multiprocessing` uses."""

    def __getstate__(self) -> dict[str, Any]:
        buffer = BytesIO()
        _LruCachePickler(buffer).dump(super().__getstate__())
        return {"state": buffer.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(cloudpickle.loads(state["state"]))


class _LruCachePickler(cloudpickle.Pickler):
    """A pickler that also supports local functions wrapped in `lru_cache`. It omits their cached results."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _lru_cache_wrapper) and "<locals>" in value.__qualname__:
            return _add_lru_cache, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _add_lru_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)
