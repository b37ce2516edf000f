"""`naive_bayes` and `bayes_classifier`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from ppl_models.core.factory_call import factory
from ppl_models.core.factory_model import build_family_model
from ppl_models.data.frames import format_list
from ppl_models.data.mixed_table import read_mixed_data
from ppl_models.limits import MAX_CLASS_COVARIANCE_ENTRIES
from ppl_models.models.generative.block import FeatureBlock
from ppl_models.models.generative.discrete import BinaryBlock, CategoricalBlock, CountBlock
from ppl_models.models.generative.family import BayesClassifierFamily
from ppl_models.models.generative.gaussian import DiagonalGaussianBlock, FullGaussianBlock, GaussianBlock
from ppl_models.models.generative.scales import MIN_PRIOR_SAMPLE_SIZE
from ppl_models.models.generative.tuning import tune_blocks
from ppl_models.models.generative.weights import parse_class_prior
from ppl_models.utils.threads import limit_blas_threads


@factory
def naive_bayes(
    X: Any,
    y: Any,
    *,
    class_prior: Any = None,
    kinds: Any = None,
    tuned: bool = True,
    unseen: str = "error",
    missing: str = "marginalise",
) -> pm.Model:
    """Build a PyMC model in which the features are independent given the class. Its posterior has a closed form.

    Args:
        X, y: features and class labels, or a formula and a table.
        class_prior: by default, the class weights are learned. Probabilities (a dict keyed by label, or a list) or
            "uniform" fix them, and `pm.Dirichlet.dist(...)` sets their prior.
        kinds: "gaussian", "binary", "count" or "categorical", for all columns or as a dict keyed by name. By default,
            numeric columns are Gaussian, boolean and two-valued columns are binary, and text columns are categorical.
        tuned: whether to select the prior strength and a temperature for the class probabilities by leave-one-out log
            loss. `False` uses fixed weak priors and untempered Bayes' rule.
        unseen: how to handle a level that is absent from the training data: "error", or "marginalise" to treat it as a
            missing value.
        missing: "marginalise" uses the observed values of an incomplete row, "drop" excludes the row, and "error"
            raises an error. Predictions always marginalise.
    """
    if not isinstance(missing, str) or missing not in ("marginalise", "error", "drop"):
        raise ValueError(f'missing must be "marginalise", "error" or "drop", not {missing!r}.')
    return _build_classifier_model(
        "naive Bayes classifier", DiagonalGaussianBlock, X, y, class_prior, kinds, tuned, unseen, missing
    )


@factory
def bayes_classifier(
    X: Any,
    y: Any,
    *,
    class_prior: Any = None,
    kinds: Any = None,
    tuned: bool = True,
    unseen: str = "error",
    missing: str = "error",
) -> pm.Model:
    """Build a PyMC model in which each class is a Gaussian with a full covariance. Its posterior has a closed form.

    Binary, count and categorical columns remain independent given the class.

    Args:
        X, y: features and class labels, or a formula and a table.
        class_prior, kinds, tuned, unseen: as for `naive_bayes`.
        missing: "error", or "drop" to exclude the incomplete rows.
    """
    if not isinstance(missing, str) or missing not in ("error", "drop"):
        raise ValueError(f'missing must be "error" or "drop", not {missing!r}. Only naive_bayes can marginalise.')
    return _build_classifier_model(
        "Bayes classifier", FullGaussianBlock, X, y, class_prior, kinds, tuned, unseen, missing
    )


def _build_classifier_model(
    name: str,
    gaussian_block_class: type[FeatureBlock],
    X: Any,
    y: Any,
    class_prior: Any,
    kinds: Any,
    tuned: bool,
    unseen: str,
    missing: str,
) -> pm.Model:
    if not isinstance(tuned, bool | np.bool_):
        raise ValueError(f"tuned must be True or False, not {tuned!r}.")
    if not isinstance(unseen, str) or unseen not in ("error", "marginalise"):
        raise ValueError(f'unseen must be "error" or "marginalise", not {unseen!r}.')
    data = read_mixed_data(X, y, kinds=kinds, missing=missing)
    if unseen == "marginalise":
        columns = tuple(replace(column, allows_unseen=True) for column in data.schema.columns)
        data = replace(data, schema=replace(data.schema, columns=columns))
    schema, codes, classes = data.schema, data.labels.codes, data.labels.classes
    weights = parse_class_prior(class_prior, classes, codes)
    gaussian_count = len(schema.get_column_indices("gaussian"))
    if gaussian_block_class is FullGaussianBlock and len(classes) * gaussian_count**2 > MAX_CLASS_COVARIANCE_ENTRIES:
        raise ValueError(
            f"{len(classes)} covariances of {gaussian_count:,} columns exceed the limit of "
            f"{MAX_CLASS_COVARIANCE_ENTRIES:,} elements. Use ppl.naive_bayes, or fewer columns."
        )
    values = schema.compute_values(data.table)
    blocks = [
        block_class.from_columns(
            [schema.columns[j] for j in indices], indices, values.take(indices, axis=1), codes, len(classes)
        )
        for block_class in (gaussian_block_class, BinaryBlock, CountBlock, CategoricalBlock)
        if (indices := schema.get_column_indices(block_class.kind))
    ]
    if not blocks:
        raise ValueError(
            "No column varies, so the classes cannot be distinguished. Give at least one non-constant feature."
        )
    notes = list(data.notes)
    if constant_names := [schema.columns[j].name for j in schema.get_column_indices("constant")]:
        notes.append(f"Excluded constant or empty columns: {format_list(constant_names, 8)}.")
    if missing_count := sum(int(np.isnan(block.values).sum()) for block in blocks):
        notes.append(f"Missing values were marginalised out: {missing_count:,}.")
    temperature = 1.0
    if tuned:
        with limit_blas_threads():
            blocks, temperature = tune_blocks(blocks, codes)
        notes += _describe_tuning(blocks, temperature)
    return build_family_model(BayesClassifierFamily(name, data, weights, blocks, tuple(notes), temperature))


def _describe_tuning(blocks: list[FeatureBlock], temperature: float) -> list[str]:
    notes = []
    first_block = blocks[0]
    if (
        isinstance(first_block, GaussianBlock)
        and (
            first_block.prior_sample_size
            > first_block.observed_counts[:, :: first_block.group_size].clip(MIN_PRIOR_SAMPLE_SIZE)
        ).any()
    ):
        notes.append(
            f"The tuned prior on a class's variances is equivalent to up to "
            f"{first_block.prior_sample_size.max():,.0f} rows and outweighs the class's data. It was selected for "
            "prediction: to estimate each class separately, pass `tuned=False`."
        )
    if temperature > 1:
        notes.append(
            f"Class probabilities divide each row's log density by a temperature of {temperature:.3g}, because Bayes' "
            "rule is overconfident on held-out rows. `tuned=False` gives Bayes' rule."
        )
    return notes
