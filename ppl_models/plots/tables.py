"""Format the tables of a comparison as text."""

from collections.abc import Callable, Mapping
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_models.utils.display import escape_control_characters

MISSING_PLACEHOLDER = "-"


class ColumnFormat(NamedTuple):
    heading: str
    formatter: Callable[[Any], str]
    description: str


def _format_decimal(value: float) -> str:
    return f"{value:.2f}" if value == 0 or abs(value) < 1000 else f"{value:.0e}"


def _format_small_decimal(value: float) -> str:
    return f"{value:.1g}" if 0 < value < 0.01 else _format_decimal(value)


METHOD_COLUMNS = {
    "ok": ColumnFormat(
        "Verdict",
        lambda ok: "ok" if ok else "not ok",
        "The result of the method's diagnostics, which do not use the reference posterior.",
    ),
    "seconds": ColumnFormat(
        "Seconds", _format_small_decimal, "The time to fit and diagnose, excluding compilation shared by all methods."
    ),
    "evaluations": ColumnFormat(
        "Evals",
        "{:,.0f}".format,
        "Evaluations of the log density, with or without its gradient, including warm-up, reruns and diagnostics.",
    ),
    "runs": ColumnFormat("Runs", "{:.0f}".format, "The number of runs that the fit took. The scores describe one."),
    "ess_per_second": ColumnFormat(
        "ESS/s", "{:,.0f}".format, "Effective sample size per second, for the slowest-mixing parameter. MCMC only."
    ),
    "mean_error": ColumnFormat(
        "Mean error", _format_decimal, "The largest error of any posterior mean, in reference sds. 0 is exact."
    ),
    "sd_ratio": ColumnFormat(
        "Sd ratio",
        _format_small_decimal,
        "The method's sd divided by the reference sd, where they differ most. Below 1 is overconfident.",
    ),
    "kl": ColumnFormat(
        "KL", _format_decimal, "The KL divergence from the approximation to the posterior, in nats. 0 is exact."
    ),
    "kl_optimiser": ColumnFormat(
        "KL: stopped early", _format_decimal, "The part of VI's KL that further optimisation would remove."
    ),
    "kl_family": ColumnFormat(
        "KL: family too narrow", _format_decimal, "The KL that remains for the best Gaussian in the variational family."
    ),
    "pareto_k": ColumnFormat(
        "Pareto k",
        _format_decimal,
        "The tail weight of the importance ratios. Over 0.7 is a warning. Omitted if they are nearly constant.",
    ),
    "log_evidence": ColumnFormat("Log evidence", "{:,.2f}".format, "The method's value for log p(data)."),
    "log_evidence_kind": ColumnFormat(
        "Kind",
        lambda kind: "ELBO" if kind == "elbo" else kind.capitalize(),
        "Whether that value is exact, Laplace's estimate, or the ELBO, which is a lower bound.",
    ),
}
# A table of these columns fits in 80 characters.
BRIEF_METHOD_COLUMNS = ("ok", "seconds", "evaluations", "ess_per_second", "mean_error", "sd_ratio", "kl", "pareto_k")
_format_one_decimal = "{:z,.1f}".format
MODEL_COLUMNS = {
    "elpd": ColumnFormat(
        "elpd", _format_one_decimal, "The sum of the rows' leave-one-out log predictive densities. Higher is better."
    ),
    "se": ColumnFormat("SE", _format_one_decimal, "The standard error of the elpd."),
    "elpd_diff": ColumnFormat("Difference", _format_one_decimal, "The elpd minus the best model's."),
    "dse": ColumnFormat("Its SE", _format_one_decimal, "The standard error of that difference, paired by row."),
    "weight": ColumnFormat("Weight", "{:.2f}".format, "The model's stacking weight in the mixture that predicts best."),
    "p": ColumnFormat("p", _format_one_decimal, "The effective number of parameters."),
    "pareto_k": ColumnFormat(
        "Pareto k", _format_decimal, "The maximum over rows. Over 0.7 is a warning, and 0 means an exact score."
    ),
    "log_evidence": ColumnFormat(
        "Log evidence", _format_one_decimal, "log p(data), with the parameters integrated out."
    ),
    "log_evidence_kind": METHOD_COLUMNS["log_evidence_kind"],
    "log_bayes_factor": ColumnFormat(
        "Log Bayes factor", _format_one_decimal, "The log evidence minus the highest of the same kind."
    ),
    "ok": ColumnFormat("Verdict", METHOD_COLUMNS["ok"].formatter, "The result of the fit's diagnostics."),
}


def format_table(table: pd.DataFrame, columns: Mapping[str, ColumnFormat]) -> pd.DataFrame:
    """Format `table` with the headings and formatters of `columns`, omitting columns that are entirely missing."""
    cells = {
        column.heading: [MISSING_PLACEHOLDER if pd.isna(value) else column.formatter(value) for value in table[key]]
        for key, column in columns.items()
        if table[key].notna().any()
    }
    return pd.DataFrame(cells, index=[str(name) for name in table.index])


def format_method_scores(table: pd.DataFrame, labels: Mapping[str, str], *, brief: bool = False) -> pd.DataFrame:
    """Format a comparison's `table`, with `labels` as the row names. "runs" is shown only if a fit took several."""
    keys = [key for key in (BRIEF_METHOD_COLUMNS if brief else METHOD_COLUMNS) if key != "runs" or table[key].max() > 1]
    cells = format_table(table, {key: METHOD_COLUMNS[key] for key in keys})
    return cells.set_axis([str(labels[label]) for label in table.index])


def format_terminal_report(cells: pd.DataFrame, conclusion: object) -> str:
    lines = (
        fill(line, 80, subsequent_indent="  " if line.startswith("- ") else "") for line in str(conclusion).splitlines()
    )
    return escape_control_characters("\n".join([_format_text_table(cells), "", *lines]))


def _format_text_table(cells: pd.DataFrame) -> str:
    """Format `cells` as plain text. If it is wider than 80 characters, put each heading's last word on a new line."""
    if len((text := cells.to_string()).partition("\n")[0]) <= 80:
        return str(text)
    first_words, _, last_words = zip(*(heading.rpartition(" ") for heading in cells.columns), strict=True)
    rows = pd.DataFrame([first_words, last_words, *cells.to_numpy()], ["", "", *cells.index])
    return str(rows.to_string(header=False))


def format_summary_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Format each row of `summary` to the precision that its sd justifies."""
    fixed_formats = {"ess_bulk": "{:,.0f}", "ess_tail": "{:,.0f}", "r_hat": "{:.3f}"}
    rows = [
        [
            MISSING_PLACEHOLDER
            if np.isnan(value)
            else fixed_formats[key].format(value)
            if key in fixed_formats
            else _format_to_precision(value, row["sd"])
            for key, value in row.items()
        ]
        for row in summary.to_dict("records")
    ]
    return pd.DataFrame(rows, summary.index, summary.columns)


def format_estimate_table(table: pd.DataFrame) -> pd.DataFrame:
    """Format an `Estimate`'s table, with one text label for each row."""
    labels = [format_estimate_label(table.index, position) for position in range(len(table))]
    cells = (
        format_summary_table(table[["mean", "sd", "lower", "upper"]]).set_axis(labels).rename(columns=str.capitalize)
    )
    probabilities = [f"{value:.3f}" for value in table["probability_above_null"]]
    return cells[["Mean"]] if table["sd"].isna().all() else cells.assign(**{"P(above null)": probabilities})


def format_estimate_label(index: pd.Index, position: int) -> str:
    if not isinstance(index, pd.MultiIndex):
        return str(index[position])
    parts = zip(index.names, index[position], strict=True)
    return ", ".join(str(value) if name in ("effect", "class") else f"{name} = {value}" for name, value in parts)


def format_check_table(table: pd.DataFrame) -> pd.DataFrame:
    rows = [
        [
            *(
                _format_to_precision(row[key], (row["97.5%"] - row["2.5%"]) / 4)
                for key in ("observed", "replicated", "2.5%", "97.5%")
            ),
            f"{row['tail_probability']:.3f}",
            "passes" if row["ok"] else "fails",
        ]
        for row in table.to_dict("records")
    ]
    return pd.DataFrame(rows, table.index, ["Observed", "Replicated", "2.5%", "97.5%", "Tail probability", "Check"])


def _format_to_precision(value: float, scale: float) -> str:
    """Format `value` to the decimal position of the third significant digit of `scale`."""
    if not (np.isfinite(value) and np.isfinite(scale) and scale > 1e-14 * abs(value)):
        return f"{value:.4g}"
    decimals = 2 - int(np.floor(np.log10(scale)))
    if -6 <= decimals <= 8:
        return f"{value:z,.{max(decimals, 0)}f}"
    return f"{value:.{max(decimals + int(np.floor(np.log10(abs(value) or scale))), 0)}e}"
