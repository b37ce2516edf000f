"""Regenerate the accuracy reports and the README's figure."""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path

import ppl_models as ppl
from reports import figure, mcmc_against_vi, validation

REPORTS = {"mcmc_against_vi": mcmc_against_vi, "validation": validation, "figure": figure}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m reports", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(REPORTS)}; by default all")
    parser.add_argument(
        "--root",
        type=Path,
        default=Path(__file__).parents[1],
        help="the output directory, which contains reports/ and docs/",
    )
    options = parser.parse_args(arguments)
    if unknown_names := [name for name in options.names if name not in REPORTS]:
        parser.error(f"There is no report {unknown_names[0]!r}. Choose from {', '.join(REPORTS)}.")
    ppl.style.use()
    with warnings.catch_warnings(action="ignore", category=ppl.VerdictWarning):  # the reports show each verdict
        for name in options.names or REPORTS:
            print(f"Wrote {REPORTS[name].write_report(REPORTS[name].compute_results(), options.root)}")


if __name__ == "__main__":
    main()
