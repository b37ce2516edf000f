"""The options that the commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_models.models.regression.likelihoods import list_likelihood_names

MODEL_FACTORY_NAMES = {
    "regression": "build_regression",
    "linear": "linear_regression",
    "logistic": "logistic_regression",
    "poisson": "poisson_regression",
    "gp": "gp_regression",
    "gp-classifier": "gp_classification",
    "naive-bayes": "naive_bayes",
    "bayes-classifier": "bayes_classifier",
    "mixture": "gaussian_mixture",
}


def _create_model_option(metavar: str, help_text: str, **option_kwargs: Any) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="Model", **option_kwargs)


def _create_regression_option(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="Regression")


def _create_file_option(metavar: str, help_text: str, **option_kwargs: Any) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="File parsing", **option_kwargs)


DataArgument = Annotated[
    Path, typer.Argument(help="A CSV or TSV file (gzipped or not), an Excel workbook or a Parquet file.")
]
FitArgument = Annotated[Path, typer.Argument(metavar="FIT", help="A saved fit.")]
ProbOption = Annotated[float, typer.Option(metavar="P", help="The probability between `lower` and `upper`.")]
ReportOption = Annotated[Path, typer.Option(metavar="FILE", readable=False, help="Output file for the HTML report.")]
SeedOption = Annotated[int | None, typer.Option(min=0, metavar="N", help="Random seed, for reproducible fits.")]
DrawsOption = Annotated[int, typer.Option(min=1, metavar="N", help="Draws in each of the four chains.")]

TargetOption = Annotated[str | None, _create_model_option("COLUMN", "The column to predict.")]
FormulaOption = Annotated[str | None, _create_model_option("TEXT", 'Such as "y ~ a + b" or, with --target, "a + b".')]
ColumnsOption = Annotated[
    list[str] | None, _create_model_option("A,B", "The columns to use. By default, all but the target.")
]
ModelOption = Annotated[str, _create_model_option("NAME", f"One of: {', '.join(MODEL_FACTORY_NAMES)}.")]
ComponentsOption = Annotated[int | None, _create_model_option("K", "The number of mixture components.", min=1)]
MissingOption = Annotated[
    str | None, _create_model_option("error|drop", "For incomplete rows. Default: error; naive-bayes keeps them.")
]

LikelihoodOption = Annotated[
    str | None,
    _create_regression_option("NAME", f"By default the target decides. One of: {', '.join(list_likelihood_names())}."),
]
LinkOption = Annotated[str | None, _create_regression_option("NAME", "probit, for bernoulli and binomial.")]
LevelsOption = Annotated[
    list[str] | None, _create_regression_option("A,B", "The classes of an ordinal target, from lowest to highest.")
]
TrialsOption = Annotated[str | None, _create_regression_option("COLUMN", "Each row's trial count, or one number.")]
ExposureOption = Annotated[
    str | None, _create_regression_option("COLUMN", "Each count's exposure, such as a time or a size.")
]
FrequencyWeightsOption = Annotated[
    str | None, _create_regression_option("COLUMN", "How many times each row was observed.")
]
CensoredOption = Annotated[
    str | None, _create_regression_option("COLUMN", 'True where right-censored. Or an expression: "status == 1".')
]
ZeroProbabilityOption = Annotated[
    str | None, _create_regression_option("TEXT", 'Zero inflation or a hurdle: "~ 1", or a formula such as "~ x".')
]
ParameterOption = Annotated[
    list[str] | None,
    _create_regression_option("NAME=VALUE", 'A number, column or formula, as in "noise_sd=~ x". Repeatable.'),
]

EncodingOption = Annotated[
    str | None, _create_file_option("NAME", "Such as cp1251, if not Unicode or Western European Windows.")
]
DelimiterOption = Annotated[
    str | None, _create_file_option("CHAR", "The field delimiter: one character, tab or space.")
]
HeaderOption = Annotated[
    int | None,
    _create_file_option("ROW", "The row that names the columns, from 1. With 0, they are V1, V2, ...", min=0),
]
SheetNameOption = Annotated[str | None, _create_file_option("NAME", "The sheet, in a workbook with several.")]
DecimalOption = Annotated[str | None, _create_file_option("point|comma", "The decimal mark.")]
DateFormatOption = Annotated[str | None, _create_file_option("FORMAT", "Such as %d/%m/%Y.")]
NaOption = Annotated[
    list[str] | None, _create_file_option("A,B", "Missing-value tokens, replacing the defaults (NA, NULL, ...).")
]


def split_comma_lists(lists: list[str]) -> list[str]:
    return [name.strip() for text in lists for name in text.split(",") if name.strip()]


def parse_method_options(method: str, assignments: list[str]) -> dict[str, Any]:
    """Parse each NAME=VALUE of `--option`, with the value in JSON, and validate the result for `method`."""
    from ppl_models.inference.dispatch import get_method

    options = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        try:
            options[name.strip()] = json.loads(value)
        except json.JSONDecodeError:
            raise ValueError(
                f"--option {assignment!r} is not NAME=VALUE with a JSON value. Write, for example, tune=2000, "
                "learning_rate=0.05 or full_rank=true."
            ) from None
    get_method(method).parse_options(options)
    return options
