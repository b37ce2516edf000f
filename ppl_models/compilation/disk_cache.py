"""Keep the disk caches of PyTensor and Numba optional: an unwritable or corrupt one costs only compilation time."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import pytensor


def ensure_writable_compile_directory() -> None:
    """Set PyTensor's `base_compiledir` to a temporary directory if the configured one is not writable.

    Call this before importing `pytensor.link.numba.dispatch`, which creates a subdirectory there.
    """
    try:
        pytensor.config.compiledir  # noqa: B018  (the first read creates the directory and checks its permissions)
        (pytensor.config.base_compiledir / "numba").mkdir(parents=True, exist_ok=True)
    except OSError, ValueError:
        directory = tempfile.mkdtemp(prefix="ppl_models-")
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        vars(type(pytensor.config))["base_compiledir"].val = Path(directory)  # its setter rejects reassignment


@cache
def install_numba_cache_guards() -> None:
    """Make Numba treat an unreadable cache file as a cache miss, and skip a write that fails.

    This patches Numba for the whole process, because PyTensor creates most of the cached functions and Numba has no
    hook for cache errors. Call it before a function is decorated with `cache=True`.
    """
    from numba.core.caching import CacheImpl, IndexDataCacheFile, InTreeCacheLocator

    class ReadOnlyLocator(InTreeCacheLocator):
        """Used when no cache directory is writable, where Numba would otherwise raise at decoration time."""

        def ensure_cache_path(self) -> None:
            pass

    CacheImpl._locator_classes.append(ReadOnlyLocator)
    # Unpickling corrupt bytes can raise any exception. The next `save` replaces the corrupt file.
    IndexDataCacheFile._load_index = _suppress_errors(IndexDataCacheFile._load_index, Exception, dict)
    IndexDataCacheFile._load_data = _suppress_errors(IndexDataCacheFile._load_data, Exception)
    IndexDataCacheFile.save = _suppress_errors(IndexDataCacheFile.save, OSError)


def _suppress_errors(
    method: Callable[..., Any], error_type: type[Exception], get_default: Callable[[], Any] = lambda: None
) -> Callable[..., Any]:
    @wraps(method)
    def call_method(*args: Any) -> Any:
        try:
            return method(*args)
        except error_type:
            return get_default()

    return call_method
