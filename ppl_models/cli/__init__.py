"""The command-line interface. Slow imports are deferred to the command bodies, so that `--help` starts quickly."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ppl_models as ppl
from ppl_models.cli import options as o
from ppl_models.cli import terminal
from ppl_models.utils.atomic_write import replace_file_atomically, validate_writable_path

_DIABETES_COLUMN_NAMES = {
    "bp": "blood_pressure",
    "s1": "total_cholesterol",
    "s2": "ldl",
    "s3": "hdl",
    "s4": "cholesterol_over_hdl",
    "s5": "log_triglycerides",
    "s6": "glucose",
    "target": "progression",
}
_MAX_REPORTED_COLUMNS = 500

app = typer.Typer(
    help="Fit a Bayesian model by MCMC, VI and Laplace, and compare each with a reference posterior.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Typer's panels split or truncate words that do not fit their column.
    rich_markup_mode="rich" if terminal.is_wide_terminal() else None,
    context_settings={"terminal_width": 80},
)


@app.command()
def demo(out: o.ReportOption = Path("report.html"), seed: o.SeedOption = 0) -> None:
    """Compare the methods on a linear regression of scikit-learn's diabetes data."""
    with terminal.report_progress_and_errors():
        validate_writable_path(out)
        from sklearn.datasets import load_diabetes

        diabetes_data = load_diabetes(as_frame=True, scaled=False).frame.rename(columns=_DIABETES_COLUMN_NAMES)
        comparison = ppl.compare_methods(ppl.linear_regression("progression ~ .", diabetes_data), seed=seed)
        comparison.to_html(out)
    terminal.print_comparison(comparison)
    terminal.print_output_path("Report", out)


@app.command()
def compare(
    data: o.DataArgument,
    target: o.TargetOption = None,
    formula: o.FormulaOption = None,
    columns: o.ColumnsOption = None,
    model: o.ModelOption = "regression",
    components: o.ComponentsOption = None,
    missing: o.MissingOption = None,
    likelihood: o.LikelihoodOption = None,
    link: o.LinkOption = None,
    levels: o.LevelsOption = None,
    trials: o.TrialsOption = None,
    exposure: o.ExposureOption = None,
    frequency_weights: o.FrequencyWeightsOption = None,
    censored: o.CensoredOption = None,
    zero_probability: o.ZeroProbabilityOption = None,
    parameter: o.ParameterOption = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="By default nuts,advi,fullrank_advi,laplace. Also: metropolis, hmc, laplace_mh, stochastic_vi, "
            "pathfinder, map, exact, auto.",
        ),
    ] = None,
    draws: o.DrawsOption = 1000,
    seed: o.SeedOption = None,
    out: o.ReportOption = Path("report.html"),
    encoding: o.EncodingOption = None,
    delimiter: o.DelimiterOption = None,
    header: o.HeaderOption = None,
    sheet: o.SheetNameOption = None,
    decimal: o.DecimalOption = None,
    date_format: o.DateFormatOption = None,
    na: o.NaOption = None,
) -> None:
    """Fit a model to a table by several methods, and score each against the reference posterior."""
    with terminal.report_progress_and_errors():
        _validate_output_path("--out", out, data=data)
        from ppl_models.cli.data_source import DataSource
        from ppl_models.cli.models import ModelRequest, build_model
        from ppl_models.cli.regression_options import RegressionOptions

        regression = RegressionOptions(
            likelihood, link, levels, trials, exposure, frequency_weights, censored, zero_probability, parameter
        )
        request = ModelRequest(model, target, formula, columns, components, missing, regression)
        pymc_model, parsed_table = build_model(
            request, DataSource(data, encoding, delimiter, header, sheet, decimal, date_format, na)
        )
        comparison = ppl.compare_methods(pymc_model, methods and o.split_comma_lists(methods), draws=draws, seed=seed)
        column_table, source = _describe_file(parsed_table)
        comparison.to_html(out, columns=column_table, source=source)
    terminal.print_column_summary(parsed_table)
    terminal.print_comparison(comparison)
    terminal.print_output_path("Report", out)


@app.command()
def fit(
    data: o.DataArgument,
    target: o.TargetOption = None,
    formula: o.FormulaOption = None,
    columns: o.ColumnsOption = None,
    model: o.ModelOption = "regression",
    components: o.ComponentsOption = None,
    missing: o.MissingOption = None,
    likelihood: o.LikelihoodOption = None,
    link: o.LinkOption = None,
    levels: o.LevelsOption = None,
    trials: o.TrialsOption = None,
    exposure: o.ExposureOption = None,
    frequency_weights: o.FrequencyWeightsOption = None,
    censored: o.CensoredOption = None,
    zero_probability: o.ZeroProbabilityOption = None,
    parameter: o.ParameterOption = None,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="One of: auto, exact, nuts, metropolis, hmc, advi, fullrank_advi, stochastic_vi, pathfinder, "
            "laplace, laplace_mh, map.",
        ),
    ] = "auto",
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="An option of the method, such as target_accept=0.95. Repeatable."),
    ] = None,
    draws: o.DrawsOption = 1000,
    seed: o.SeedOption = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="Output file for the fit, such as fit.nc.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="Output file for an HTML report.")
    ] = None,
    encoding: o.EncodingOption = None,
    delimiter: o.DelimiterOption = None,
    header: o.HeaderOption = None,
    sheet: o.SheetNameOption = None,
    decimal: o.DecimalOption = None,
    date_format: o.DateFormatOption = None,
    na: o.NaOption = None,
) -> None:
    """Fit a model to a table, print its verdict, check and summary, and save it for `effects` and `predict`."""
    with terminal.report_progress_and_errors():
        if save is not None:
            save_path = _validate_output_path("--save", save, data=data)
        if out is not None and _validate_output_path("--out", out, data=data) == (save and save_path):
            raise ValueError(f"--save and --out are both {out}. Choose two files.")
        method_options = o.parse_method_options(method, option or [])
        from ppl_models.cli.data_source import DataSource
        from ppl_models.cli.models import ModelRequest, build_model
        from ppl_models.cli.predictions import store_file_conventions
        from ppl_models.cli.regression_options import RegressionOptions
        from ppl_models.results.assessment import run_all_checks

        regression = RegressionOptions(
            likelihood, link, levels, trials, exposure, frequency_weights, censored, zero_probability, parameter
        )
        request = ModelRequest(model, target, formula, columns, components, missing, regression)
        source = DataSource(data, encoding, delimiter, header, sheet, decimal, date_format, na)
        pymc_model, parsed_table = build_model(request, source)
        fit_result = ppl.fit(pymc_model, method, draws=draws, seed=seed, **method_options)
        if save is not None:
            store_file_conventions(fit_result, source, parsed_table)
            fit_result.save(save)
        checks = run_all_checks(fit_result)
        if out is not None:
            from ppl_models.results.report import write_fit_report

            write_fit_report(fit_result, out, checks, *_describe_file(parsed_table))
    terminal.print_verdict(fit_result, checks)
    terminal.print_column_summary(parsed_table)
    terminal.print_fit(fit_result)
    for label, path in (("Fit", save), ("Report", out)):
        if path is not None:
            terminal.print_output_path(label, path)


@app.command()
def effects(
    saved: o.FitArgument,
    columns: Annotated[list[str] | None, typer.Argument(help="By default, the most influential columns.")] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Average within these columns' groups.")] = None,
    at: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Fix a column in every row. Repeatable.")
    ] = None,
    values: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="One side of a contrast. Repeatable.")
    ] = None,
    baseline: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="The contrast's other side. Repeatable.")
    ] = None,
    scale: Annotated[str, typer.Option(metavar="NAME", help="difference, ratio or odds_ratio.")] = "difference",
    prob: o.ProbOption = 0.95,
    out: Annotated[
        Path, typer.Option(metavar="FILE", readable=False, help="Output file for the figure: .png, .svg or .pdf.")
    ] = Path("effects.png"),
) -> None:
    """Print and plot how a saved fit's expected outcome changes with its columns."""
    with terminal.report_progress_and_errors():
        if out.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"--out {out} is not a figure's file. End its name in .png, .svg or .pdf.")
        figure_path = _validate_output_path("--out", out, fit=saved)
        from ppl_models.cli.effects import estimate_effects
        from ppl_models.results.assessment import run_all_checks

        fit_result = ppl.load(saved)
        assignments = {"--set": values or [], "--baseline": baseline or [], "--at": at or []}
        estimate = estimate_effects(fit_result, columns or [], assignments, by or [], scale, prob, figure_path)
        checks = run_all_checks(fit_result)
    terminal.print_verdict(fit_result, checks)
    terminal.print_estimate(estimate)
    terminal.print_output_path("Figure", out)


@app.command()
def predict(
    saved: o.FitArgument,
    data: o.DataArgument,
    out: Annotated[
        Path, typer.Option(metavar="FILE", readable=False, help="A .csv, .tsv, .csv.gz, .xlsx or .parquet file.")
    ] = Path("predictions.csv"),
    prob: o.ProbOption = 0.95,
    groups: Annotated[
        str, typer.Option(metavar="NAME", help="The group effects: fitted, new (as for unseen groups) or none (zero).")
    ] = "fitted",
    encoding: o.EncodingOption = None,
    delimiter: o.DelimiterOption = None,
    header: o.HeaderOption = None,
    sheet: o.SheetNameOption = None,
    decimal: o.DecimalOption = None,
    date_format: o.DateFormatOption = None,
    na: o.NaOption = None,
) -> None:
    """Write a saved fit's predictions for each row of a table."""
    with terminal.report_progress_and_errors():
        output_path = _validate_output_path("--out", out, data=data, fit=saved)
        from ppl_models.cli import predictions
        from ppl_models.cli.data_source import DataSource
        from ppl_models.cli.files.writing import write_table

        source = DataSource(data, encoding, delimiter, header, sheet, decimal, date_format, na)
        fit_result = ppl.load(saved)
        table, parsed_table = predictions.build_prediction_table(fit_result, source, prob, groups)
        with replace_file_atomically(output_path) as temporary_path:
            write_table(table, temporary_path)
    terminal.print_column_summary(parsed_table)
    terminal.print_verdict(fit_result)
    terminal.print_output_path(predictions.format_prediction_title(fit_result), out)


def _describe_file(parsed_table: Any) -> tuple[Any, str]:
    """Return a report's table of the file's columns, and its caption."""
    return parsed_table.summarise_columns(_MAX_REPORTED_COLUMNS), " ".join([parsed_table.caption, *parsed_table.notes])


def _validate_output_path(option: str, path: Path, **input_paths: Path) -> Path:
    output_path = validate_writable_path(path)
    for name, input_path in input_paths.items():
        if output_path.exists() and input_path.expanduser().exists() and output_path.samefile(input_path.expanduser()):
            raise ValueError(f"{option} {path} is the {name} file, which would be overwritten. Choose another file.")
    return output_path
