"""Write and read a fit, with a specific error message for each failure mode."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from ppl_models.core.family import Family
from ppl_models.inference.method import InferenceResult
from ppl_models.results.storage.record_codecs import NewerFileError
from ppl_models.utils.atomic_write import replace_file_atomically, validate_writable_path
from ppl_models.utils.errors import UnsavableError


@dataclass(frozen=True, eq=False)
class StoredFit:
    """The contents of a file. `family` is `None` if the model is not a factory's, or has been edited."""

    idata: Any  # a DataTree; in the file, its datasets by path
    family: Family | None
    result: InferenceResult
    seed: int
    seconds: float
    title: str
    variables: tuple[str, ...]
    notes: tuple[str, ...]
    dropped_rows: tuple[Any, ...]
    # Without a `family`: what identifies the model, and the leave-one-out terms of each observed variable.
    signature: dict[str, Any] | None = None
    loo_fields: dict[str, dict[str, Any]] | None = None


def write_fit(path: str | PathLike[str], stored: StoredFit) -> None:
    """Replace the file at `path` atomically. On failure the existing file is unchanged."""
    # Imported here because h5py is slow to import, and most fits are never saved.
    from ppl_models.results.storage import manifest, netcdf

    target = validate_output_path(path)
    groups = {node.path: node.to_dataset(inherit=False) for node in stored.idata.subtree}
    packer = manifest.ManifestPacker()
    try:
        packer.pack_value(replace(stored, idata=groups))
    except UnsavableError as error:
        remedy = ", or pass draws_only=True to keep the draws and the verdict without the model"
        raise ValueError(
            f"Cannot save this fit: it holds {error}. A saved fit holds no code, so replace that"
            f"{remedy if stored.family else ' with plain numbers or text'}."
        ) from None
    with replace_file_atomically(target) as temporary_path:
        netcdf.write_file(temporary_path, groups, packer)


def read_fit(path: str | PathLike[str]) -> StoredFit:
    from ppl_models.results.storage import manifest, netcdf

    source = _validate_path(path).expanduser()
    if not source.is_file():
        raise ValueError(f"Cannot load {path}: {'it is not a file' if source.exists() else 'there is no such file'}.")
    try:
        stored = manifest.unpack_records(*netcdf.read_file(source))
        groups = dict(stored.idata)
        # Copy the observed data: they share a block with the family's array, and the user may modify them.
        if "/observed_data" in groups:
            groups["/observed_data"] = groups["/observed_data"].copy(deep=True)
        return replace(stored, idata=xr.DataTree.from_dict(groups))
    except PermissionError as error:
        raise ValueError(f"Cannot load {path}: {error.strerror}.") from None
    except netcdf.ForeignFileError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from None
    except NewerFileError as error:
        raise ValueError(
            f"Cannot load {path}: it holds {error}, from a newer release. Upgrade ppl-models. Until then, "
            "az.from_netcdf opens its draws."
        ) from None
    except MemoryError:
        raise ValueError(f"Cannot load {path}: it needs more memory than is available.") from None
    except Exception as error:  # a corrupt file can cause any exception
        cause = "it is truncated" if "truncated file" in str(error) else f"it is damaged or has been changed ({error})"
        raise ValueError(f"Cannot load {path}: {cause}. Copy it or save the fit again.") from error


def validate_output_path(path: Any) -> Path:
    return validate_writable_path(_validate_path(path))


def _validate_path(path: Any) -> Path:
    if not isinstance(path, str | PathLike):
        raise ValueError(f'`path` is {path!r}. Pass the name of a file, such as "fit.nc".')
    return Path(path)
