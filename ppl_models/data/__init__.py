"""Convert arrays, DataFrames, formulas and files to a validated design, with an encoder for new rows."""
