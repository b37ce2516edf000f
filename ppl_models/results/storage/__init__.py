"""The storage format: one NetCDF file, which contains no code. See docs/saving.md."""

from ppl_models.results.storage.fits import StoredFit, read_fit, validate_output_path, write_fit

__all__ = ["StoredFit", "read_fit", "validate_output_path", "write_fit"]
