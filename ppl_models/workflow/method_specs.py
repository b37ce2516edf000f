"""Parse and run the methods that a user lists: names, `(name, options)` pairs and the user's own functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm

from ppl_models.inference.dispatch import get_method, validate_size
from ppl_models.inference.model_density import count_parameters
from ppl_models.inference.monitor import FitMonitor
from ppl_models.plots.method_style import REFERENCE_LABEL
from ppl_models.results.fit import Fit
from ppl_models.results.fitting import fit_without_warning
from ppl_models.results.supplied_draws import build_supplied_fit, get_reported_names
from ppl_models.utils.arguments import validate_integer
from ppl_models.utils.display import escape_control_characters
from ppl_models.utils.pickling import CloudpickleMixin
from ppl_models.utils.progress import report_progress, show_progress

type MethodArgument = str | tuple[str, Mapping[str, Any]] | Callable[[pm.Model, int], Any]
type MethodsArgument = MethodArgument | Sequence[MethodArgument] | Mapping[str, MethodArgument]


@dataclass(frozen=True, eq=False)
class MethodSpec(CloudpickleMixin):
    """A method of `fit` with its `options` or, if `method_name` is `None`, a user's `function` of (model, seed)."""

    method_name: str | None
    options: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[[pm.Model, int], Any] | None = None

    @property
    def default_label(self) -> str:
        """The function's name, or the method's name with any options, such as "nuts(tune=50)"."""
        if self.method_name is None:
            function = getattr(self.function, "func", self.function)  # unwraps a `functools.partial`
            return str(getattr(function, "__name__", type(function).__name__))
        return f"{self.method_name}({self.format_options()})" if self.options else self.method_name

    def format_options(self) -> str:
        return ", ".join(
            f"{name}={value if value is None or np.isscalar(value) else '...'!s}"
            for name, value in self.options.items()
        )

    def fit_model(
        self,
        model: pm.Model,
        *,
        draws: int,
        chains: int,
        seed: int | None,
        progress: bool | None,
        monitor: FitMonitor | None = None,
    ) -> Fit:
        """Fit `model`, without a `VerdictWarning`. An option `draws` overrides the argument.

        A user's function receives only `model` and `seed`. Unless it returns a `Fit`, the fit's `method` is "custom",
        which `get_method` does not accept, and its `evaluation_count` is `None`.
        """
        if self.function is None:
            options = dict(self.options)
            return fit_without_warning(
                model,
                str(self.method_name),
                draws=options.pop("draws", draws),
                chains=chains,
                seed=seed,
                progress=progress,
                options=options,
                monitor=monitor,
            )
        with show_progress(progress):
            report_progress(f"Running {self.default_label}")
            start_time = perf_counter()
            result = self.function(model, int(np.random.default_rng().integers(2**32)) if seed is None else seed)
            seconds = perf_counter() - start_time
            description = f"The result of the function `{self.default_label}`"
            fit = build_supplied_fit(model, result, description)
        if missing_names := [name for name in get_reported_names(model) if name not in fit.variables]:
            raise ValueError(
                f"{description} has no draws of '{missing_names[0]}'. Return draws of every free variable: "
                f"{', '.join(rv.name for rv in model.free_RVs)}."
            )
        return replace(fit, seconds=seconds)


def parse_method_specs(
    methods: MethodsArgument | None, model: pm.Model, default_names: Sequence[str]
) -> dict[str, MethodSpec]:
    """Validate `methods` for `model`, without compiling it, and return a spec for each label.

    `None` selects those of `default_names` that support the model's size.
    """
    parameter_count = count_parameters(model)
    if methods is None:
        methods = [name for name in default_names if get_method(name).accepts_size(parameter_count)]
    if isinstance(methods, Mapping):
        specs = {label: parse_method_spec(method, parameter_count) for label, method in methods.items()}
    else:
        is_collection = isinstance(methods, Iterable) and not isinstance(methods, str) and not _is_option_pair(methods)
        listed_methods: Any = methods if is_collection else [methods]
        specs = _assign_default_labels(parse_method_spec(method, parameter_count) for method in listed_methods)
    if not specs:
        raise ValueError(f"`methods` is empty. Pass at least one, such as {list(default_names)}.")
    for label in specs:
        _validate_label(label)
    return specs


def parse_method_spec(method: Any, parameter_count: int) -> MethodSpec:
    """Validate one method, with its options, for a model of `parameter_count` parameters."""
    if callable(method):
        return MethodSpec(None, function=method)
    if not (isinstance(method, str) or _is_option_pair(method)):
        raise ValueError(
            f'Unknown method {method!r}. Pass a name, a pair such as ("nuts", {{"tune": 500}}), or a function of '
            "(model, seed)."
        )
    name, options = (method, dict[str, Any]()) if isinstance(method, str) else method
    validate_size(name, parameter_count)
    validate_integer("draws", options.get("draws", 1), 1)
    get_method(name).parse_options({key: value for key, value in options.items() if key != "draws"})
    return MethodSpec(name, dict(options))


def _is_option_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], Mapping)


def _assign_default_labels(specs: Iterable[MethodSpec]) -> dict[str, MethodSpec]:
    """Key `specs` by their default labels. A repeated name or function is kept once."""
    labelled_specs: dict[str, MethodSpec] = {}
    for spec in specs:
        first_spec = labelled_specs.setdefault(spec.default_label, spec)
        if first_spec is not spec and (spec.options or first_spec.function is not spec.function):
            raise ValueError(
                f"Two entries of `methods` have the label {spec.default_label!r}. Pass a dict from distinct labels to "
                "methods."
            )
    return labelled_specs


def _validate_label(label: Any) -> None:
    if not isinstance(label, str) or not label.strip() or "\n" in label or escape_control_characters(label) != label:
        raise ValueError(f"`methods` has the label {label!r}. Use a non-empty string without control characters.")
    if label == REFERENCE_LABEL:
        raise ValueError(f"`methods` has the label {label!r}, which figures use for the reference. Choose another.")
