"""Write api.md from the signatures and docstrings of the public names: `./run python docs/write_api.py`."""

import dataclasses
import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import ppl_models as ppl
from ppl_models.models.mixture.predictor import MixturePrediction
from ppl_models.results.kmeans import KernelKMeans, KMeans
from ppl_models.results.point_estimates import PointEstimate
from ppl_models.workflow.components import ComponentChoice

SECTIONS = {
    "Factories": "coin build_regression linear_regression logistic_regression poisson_regression gp_regression "
    "gp_classification naive_bayes bayes_classifier gaussian_mixture Horseshoe",
    "Fitting": "fit load closed_form check_prior",
    "Comparing and validating": "compare_methods compare_convergence compare_models cross_validate validation_curve "
    "ridge_path calibrate evaluate choose_components",
    "Point estimates": "least_squares ridge kmeans kernel_kmeans",
    "Results": "Fit Verdict ClosedForm Prediction ClassPrediction MixturePrediction Estimate Check GroupCheck "
    "Sensitivity Comparison ConvergenceComparison ModelComparison CrossValidation ValidationCurve RidgePath "
    "Calibration Evaluation ComponentChoice PointEstimate KMeans KernelKMeans",
    "Errors and warnings": "ImproperPosteriorError NoClosedFormError VerdictWarning ParetoKWarning UnscoredRowsWarning",
}
MODULES = {
    "bases": ["Polynomial", "Fourier", "Gaussian", "Spline"],
    "kernels": ppl.kernels.__all__,
    "estimators": ppl.estimators.__all__,
    "targets": ppl.targets.__all__,
    "style": ["use"],
    "limits": [],
    "reference": [],
}
UNEXPORTED_RESULT_CLASSES = {
    cls.__name__: cls for cls in (MixturePrediction, ComponentChoice, PointEstimate, KMeans, KernelKMeans)
}
RESULT_CLASS_NAMES = SECTIONS["Results"].split()
INTRODUCTION = """# API reference

The names on this page assume `import ppl_models as ppl`. Functions return the result classes; do not construct them
directly. `./run python docs/write_api.py` generates this page from the docstrings.
"""


def render_api_page() -> str:
    contents = ["| Section | Names |", "|---|---|"]
    contents += [f"| {title} | {', '.join(map(_format_link, names.split()))} |" for title, names in SECTIONS.items()]
    contents.append(f"| Modules | {', '.join(_format_link(f'ppl.{title}') for title in MODULES)} |\n")
    blocks = [INTRODUCTION, "\n".join(contents)]
    for title, names in SECTIONS.items():
        blocks.append(f"## {title}\n")
        blocks += [
            _format_entry(name, UNEXPORTED_RESULT_CLASSES.get(name) or getattr(ppl, name)) for name in names.split()
        ]
    for title, members in MODULES.items():
        module = getattr(ppl, title)
        blocks += [f"## `ppl.{title}`\n", f"{_format_docstring(module)}\n"]
        blocks += [_format_entry(f"{title}.{name}", getattr(module, name)) for name in members]
    return "\n".join(blocks)


def _format_heading(name: str) -> str:
    """Prefix result classes with "class": anchors are case-insensitive, so `Fit` would collide with `fit`."""
    return f"class `{name}`" if name in RESULT_CLASS_NAMES else f"`{name}`"


def _format_link(name: str) -> str:
    return f"[`{name}`](#{re.sub('[`.]', '', _format_heading(name)).lower().replace(' ', '-')})"


def _format_entry(name: str, api_object: Any) -> str:
    if name in RESULT_CLASS_NAMES:
        blocks = [_format_docstring(api_object), "\n".join(_iter_member_lines(api_object))]
    elif inspect.isclass(api_object) and issubclass(api_object, Exception):
        blocks = [_format_docstring(api_object)]
    else:
        call = textwrap.fill(f"ppl.{name}{_format_signature(api_object)}", 100, subsequent_indent="    ")
        blocks = [f"```text\n{call}\n```", _format_docstring(api_object), _format_return_type(api_object)]
    return "\n\n".join(filter(None, [f"### {_format_heading(name)}", *blocks])) + "\n"


def _format_return_type(function: Any) -> str:
    name = inspect.signature(function, annotation_format=Format.STRING).return_annotation
    return f"Returns {_format_link(name)}." if name in RESULT_CLASS_NAMES else ""


def _iter_member_lines(cls: type) -> Iterator[str]:
    fields = [field.name for field in dataclasses.fields(cls)]
    yield f"- Fields: {', '.join(f'`{name}`' for name in fields if not name.startswith('_'))}."
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    for name, member in members.items():
        if name.startswith("_") or name in fields:
            continue
        if isinstance(member, (property, cached_property)) or inspect.isfunction(member):
            call = _format_signature(member) if inspect.isfunction(member) else ""
            text = _format_docstring(member).replace("\n\n", "\n").replace("\n", "\n  ")
            yield f"- `{name}{call}`: {text}".rstrip(": ")


def _format_signature(function: Any) -> str:
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(inspect.Signature([parameter for parameter in parameters if parameter.name != "self"]))


def _format_docstring(api_object: Any) -> str:
    """Convert a docstring to Markdown. The indented entries under "Args:" become a list."""
    text = inspect.cleandoc(api_object.__doc__ or "").replace("Args:\n", "")
    return re.sub(r"^    ([\w, *]+):", r"- `\1`:", text, flags=re.MULTILINE).replace("\n" + 8 * " ", "\n  ")


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_api_page(), "utf-8")
