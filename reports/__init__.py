"""The accuracy reports, which `python -m reports` generates."""
