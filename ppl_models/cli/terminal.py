"""Terminal output of the commands. Text from a file is printed literally, never as markup or control codes."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console
from rich.text import Text

from ppl_models.cli.layout import ListItem, TextTable, print_block
from ppl_models.utils.display import escape_control_characters
from ppl_models.utils.progress import report_progress, show_progress

if TYPE_CHECKING:
    import pandas as pd

    from ppl_models.cli.data_source import ParsedTable

_CLI_TERM_REPLACEMENTS = {
    r" See `\w+\.attempts`\.": "",
    r'\b(missing|groups|likelihood|scale)="(\w+)"': r"--\1 \2",
    r'\bzero_probability="': '--zero-probability "',
    r'\b(noise_sd|shape|precision)="~': r'--parameter "\1=~',
    r" See `fit\.verdict`\.": "",
    r"`(by|scale)`": r"--\1",
    r"`fixed_values`": "--at",
    r"`baseline_values`": "--baseline",
    r"`values`": "--set",
    r"`column`": "COLUMNS",
    r"`estimate_contrast`": "--set and --baseline",
    r" To set that prior, pass `group_sd`\.": "",
    r"`(draws|seed|methods?|components|groups|prob|likelihood|link|trials|exposure|censored)`": r"--\1",
    r"`(frequency|zero)_(weights|probability)`": r"--\1-\2",
    r"Give the column an ordered categorical dtype, or write .* in a formula,": "List them in --levels,",
    r"give the column a categorical dtype, or | Declare it in a categorical dtype before fitting\.": "",
    r"give the column a categorical dtype": "write C(...) around it in a formula",
    r"(write C\(\.\.\.\) (around [a-z ]+ )?in) a formula": r"\1 --formula",
    r"\b([Ll]eave (it|them|columns) out)": r"\1 with --columns",
}
_CELL_REFERENCE_PATTERN = r"\brow \d+ holds (?!data where)"
_FINDING_COLOURS = {"trusted": "green", "rough": "yellow", "doubtful": "yellow", "wrong": "red", "point": "default"}
_MAX_PRINTED_COLUMNS, _MAX_PRINTED_PARAMETERS = 30, 40
_MIN_PANEL_WIDTH = 80


@contextmanager
def report_progress_and_errors() -> Iterator[None]:
    """Show progress, and convert an input error into a single message and exit code 1."""
    try:
        with show_progress(None), warnings.catch_warnings():
            # Library warnings are aimed at programmers. The verdicts report the problems that concern the user.
            warnings.simplefilter("ignore")
            report_progress("Loading")
            yield
    except (ValueError, OSError, MemoryError) as error:
        message = error.strerror if isinstance(error, OSError) and error.filename is None else None
        cause = _translate_to_cli_terms(
            message or str(error) or "There is not enough memory. Use fewer rows or columns."
        )
        if re.search(_CELL_REFERENCE_PATTERN, cause):
            cause += " (Row 1 is the first below the header.)"
        _create_console(stderr=True).print(Text.assemble(("Error: ", "bold red"), cause), soft_wrap=True)
        raise typer.Exit(1) from None


def print_column_summary(parsed_table: ParsedTable) -> None:
    table = _create_table(parsed_table.summarise_columns(_MAX_PRINTED_COLUMNS), "Column", text_column_count=2)
    _print_sections(_sanitise_line(parsed_table.caption), table, *map(_sanitise_line, parsed_table.notes))


def print_comparison(comparison: Any) -> None:
    from ppl_models.plots.tables import format_method_scores

    conclusion = comparison.conclusion
    scores = format_method_scores(comparison.table, comparison.labels, brief=True)
    rows, findings = [], []
    for finding, cells in zip(conclusion.findings, scores.to_numpy().tolist(), strict=True):
        name = Text(finding.name, _FINDING_COLOURS[finding.standing])
        rows.append([name, *map(Text, cells)])
        findings.append(ListItem(Text.assemble(name, " ", _translate_to_cli_terms(finding.text))))
    table = TextTable(["Method", *(heading.replace(" ", "\n") for heading in scores.columns)], rows)
    headline = Text.assemble(
        (_sanitise_line(conclusion.headline), "bold"), " ", _translate_to_cli_terms(conclusion.advice)
    )
    _print_sections(table, headline, findings, *map(_translate_to_cli_terms, conclusion.remarks))


def print_fit(fit: Any) -> None:
    from ppl_models.plots.tables import format_summary_table

    summary = fit.summary()
    printed_rows = summary.head(_MAX_PRINTED_PARAMETERS)
    table = _create_table(
        format_summary_table(printed_rows) if "sd" in printed_rows else printed_rows.map("{:.6g}".format), "Parameter"
    )
    truncation_note = f"These are the first {_MAX_PRINTED_PARAMETERS} of {len(summary):,} parameters."
    truncation_notes = [truncation_note] if len(summary) > _MAX_PRINTED_PARAMETERS else []
    _print_sections(table, *truncation_notes, *map(_translate_to_cli_terms, fit.notes))


def print_verdict(fit: Any, checks: Mapping[str, Any] | None = None) -> None:
    """Print the verdict on the computation, and then the result of each of the model's `checks`."""
    from ppl_models.results.assessment import describe_checks

    verdict = ("ok", "bold green") if fit.verdict.ok else ("not ok", "bold red")
    reasons = (f"\n- {_translate_to_cli_terms(reason)}" for reason in fit.verdict.reasons)
    lines = [Text.assemble(f"Method: {fit.method}. Verdict: ", verdict, ".", *reasons)]
    for subject, outcome, text in describe_checks(checks or {}):
        style = {"passes": "bold green", "fails": "bold red"}.get(outcome, "bold")
        lines.append(
            Text.assemble(_sanitise_line(subject), ": ", (outcome, style), ". ", _translate_to_cli_terms(text))
        )
    _print_sections(lines)


def print_estimate(estimate: Any) -> None:
    from ppl_models.plots.tables import format_estimate_table

    title = _sanitise_line(f"{estimate.title}, with {estimate.prob:.0%} intervals")
    table = _create_table(format_estimate_table(estimate.table), "Effect")
    _print_sections(title, table, *map(_translate_to_cli_terms, estimate.notes))


def print_output_path(label: str, path: Path) -> None:
    _create_console().print(_sanitise_line(f"{label}: {path}"), soft_wrap=True)


def is_wide_terminal() -> bool:
    console = Console()
    return console.is_terminal and console.width >= _MIN_PANEL_WIDTH


def _create_table(cells: pd.DataFrame, index_heading: str, text_column_count: int = 0) -> TextTable:
    rows = [[Text(_sanitise_line(cell)) for cell in row] for row in cells.itertuples(name=None)]
    return TextTable([index_heading, *cells.columns], rows, text_column_count)


def _sanitise_line(text: str) -> str:
    return escape_control_characters(text).replace("\n", " ")


def _translate_to_cli_terms(message: str) -> str:
    """Replace references to the Python API in `message` with the equivalent command-line options."""
    for pattern, replacement in _CLI_TERM_REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return _sanitise_line(message)


def _print_sections(*sections: Any) -> None:
    console = _create_console()
    for section in sections:
        for block in section if isinstance(section, list) else [section]:
            print_block(console, Text(block) if isinstance(block, str) else block)
        console.print()


def _create_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    console.width = min(console.width, 100)
    if isinstance(console.file, TextIOWrapper):
        # The terminal's encoding may not cover every character of a column name.
        console.file.reconfigure(errors="backslashreplace")
    return console
