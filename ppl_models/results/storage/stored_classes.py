"""The library's dataclasses that a file may hold, by tag.

Tags and stored field names are the file format, and never change. Modules, classes and attributes may be renamed
freely. A new field needs a default that preserves the meaning of earlier files. To remove or redefine a field,
increment `schema.FORMAT_VERSION` and convert the earlier record, as `format_1.py` does.
"""

from typing import NamedTuple


class StoredClass(NamedTuple):
    path: str  # "module:class" within the package; not imported, so that loading one family does not import them all
    attribute_names: dict[str, str]  # the constructor's parameter for each stored field name


def _declare_stored_class(path: str, fields: str = "", /, **renamed_fields: str) -> StoredClass:
    """Declare a stored class. `fields` lists the fields that are stored under their attribute names.

    `renamed_fields` gives the others, as `stored_name="attribute_name"`.
    """
    return StoredClass(path, {name: name for name in fields.split()} | renamed_fields)


STORED_CLASSES = {
    "fit": _declare_stored_class(
        "results.storage.fits:StoredFit",
        "idata family result seed seconds title variables notes signature loo_fields",
        dropped="dropped_rows",
    ),
    "result": _declare_stored_class(
        "inference.method:InferenceResult",
        "method draws verdict log_evidence log_evidence_kind statistics approximation closed_form "
        "attempts attempt_index notes",
    ),
    "attempt": _declare_stored_class(
        "inference.monitor:Attempt", "method settings divergence_count evaluation_count seconds is_ok"
    ),
    "verdict": _declare_stored_class("inference.diagnostics.verdict:Verdict", "reasons measures"),
    "approximation": _declare_stored_class(
        "inference.approximation:GaussianApproximation",
        "gaussian log_evidence converged trace",
        definite="is_positive_definite",
    ),
    "gaussian": _declare_stored_class("inference.gaussian:AffineGaussian", "mean factor"),
    "prior": _declare_stored_class("core.priors:ScalarPrior", "distribution"),
    "data.design": _declare_stored_class(
        "data.design:Design",
        "encoder inputs y other_columns classes notes response_dtypes is_reordered",
        target="target_name",
        rows="row_index",
        dropped="dropped_rows",
    ),
    "data.encoder": _declare_stored_class(
        "data.encoder:Encoder",
        "columns factors atoms monomials centres scales time_dtypes",
        names="feature_names",
        named="has_column_names",
        labelled="label_columns",
        dates="date_columns",
    ),
    "data.monomials": _declare_stored_class(
        "data.monomials:Monomials", "terms partitions", atoms="atom_count", intercept="has_intercept"
    ),
    "data.numbers": _declare_stored_class("data.atom_sources:NumericSource", "names"),
    "data.levels": _declare_stored_class(
        "data.atom_sources:CategoricalSource", "name levels names coding", compute="label_function"
    ),
    "data.expanded": _declare_stored_class("data.atom_sources:BasisSource", "arguments functions names sums_to_one"),
    "data.computed": _declare_stored_class(
        "data.expressions:ExpressionSource", "expression names has_units sums_to_one"
    ),
    "data.expression": _declare_stored_class("data.expressions:FormulaExpression", "text code columns state dtypes"),
    "data.table": _declare_stored_class(
        "data.tables:TypedTable", "numbers labels", rows="row_index", numeric="numeric_indices", dates="date_columns"
    ),
    "data.labels": _declare_stored_class("data.labels:ClassLabels", "codes classes"),
    "data.points": _declare_stored_class(
        "data.points:ClusteringData", "values encoder notes", rows="row_index", dropped="dropped_rows"
    ),
    "data.mixed": _declare_stored_class(
        "data.mixed_table:MixedData",
        "schema table labels notes response_dtypes",
        target="target_name",
        dropped="dropped_rows",
    ),
    "data.mixed.schema": _declare_stored_class(
        "data.mixed_table:MixedSchema",
        "columns time_dtypes",
        sources="source_columns",
        labelled="label_columns",
        named="has_column_names",
        dates="date_columns",
    ),
    "data.mixed.column": _declare_stored_class(
        "data.mixed_table:MixedColumn", "name kind levels expression threshold allows_unseen"
    ),
    "basis.waves": _declare_stored_class("bases:FourierFunctions", "names origins periods harmonics"),
    "basis.bumps": _declare_stored_class("bases:GaussianFunctions", "names centres widths"),
    "basis.splines": _declare_stored_class("bases:SplineFunctions", "names knots degree"),
    "kernel.covariance": _declare_stored_class("kernels.covariance:CovarianceFunction", "factors terms"),
    "kernel.factor": _declare_stored_class(
        "kernels.covariance:KernelFactor", "name kernel settings columns dim", labels="column_names"
    ),
    "kernel.setting": _declare_stored_class(
        "kernels.covariance:KernelSetting", "name", base="base_value", free="free_parameters"
    ),
    "kernel.parameter": _declare_stored_class(
        "kernels.covariance:KernelParameter", "name prior dim size", typical="typical_value"
    ),
    "kernel.rbf": _declare_stored_class("kernels.specifications:RBF", "length_scale amplitude columns name per_column"),
    "kernel.matern12": _declare_stored_class(
        "kernels.specifications:Matern12", "length_scale amplitude columns name per_column"
    ),
    "kernel.matern32": _declare_stored_class(
        "kernels.specifications:Matern32", "length_scale amplitude columns name per_column"
    ),
    "kernel.matern52": _declare_stored_class(
        "kernels.specifications:Matern52", "length_scale amplitude columns name per_column"
    ),
    "kernel.rational_quadratic": _declare_stored_class(
        "kernels.specifications:RationalQuadratic", "length_scale amplitude alpha columns name per_column"
    ),
    "kernel.periodic": _declare_stored_class(
        "kernels.specifications:Periodic", "period length_scale amplitude columns name per_column"
    ),
    "kernel.linear": _declare_stored_class("kernels.specifications:Linear", "amplitude offset columns name"),
    "kernel.polynomial": _declare_stored_class(
        "kernels.specifications:Polynomial", "degree amplitude offset columns name"
    ),
    "coin": _declare_stored_class("models.coin:Coin", "observed trials prior"),
    "coin.beta": _declare_stored_class("reference.coin:Beta", "alpha beta"),
    "regression": _declare_stored_class("models.regression.family:Regression", "specification notes"),
    "regression.specification": _declare_stored_class(
        "models.regression.specification:RegressionSpecification",
        "data priors predictor_centre predictor_scale horseshoe_noise_sd term_priors",
        likelihood="likelihood_name",
        link="link_name",
    ),
    "regression.data": _declare_stored_class(
        "models.regression.data:RegressionData",
        "designs offsets known_values exposure frequency_weights censoring table_columns terms",
    ),
    "regression.group": _declare_stored_class(
        "models.regression.terms.designs:GroupDesign", "factor designs is_correlated"
    ),
    "regression.smooth": _declare_stored_class(
        "models.regression.terms.designs:SmoothDesign", "name inputs basis factor"
    ),
    "regression.term_prior": _declare_stored_class(
        "models.regression.terms.prior:TermPrior",
        "name parameter is_smooth shape block_sizes sds is_sd_learned sd_prior lkj_eta to_raw",
    ),
    "data.grouping": _declare_stored_class("data.grouping:GroupingFactor", "name columns levels codes"),
    "basis.thin_plate": _declare_stored_class("reference.splines:ThinPlateBasis", "centre scale knots weights"),
    "basis.periodic": _declare_stored_class("reference.splines:PeriodicBasis", "period size"),
    "regression.censoring": _declare_stored_class("models.regression.censoring:Censoring", "column lower upper"),
    "regression.cutpoints": _declare_stored_class("models.regression.cutpoints:CutpointPrior", "prior is_centred"),
    "data.row_column": _declare_stored_class("data.row_columns:RowColumn", "expression table time_dtypes"),
    "coefficients": _declare_stored_class(
        "models.regression.coefficients.parameterisation:CoefficientPrior",
        "encoder centre intercept mean shrinkage correlation named_priors prefix",
        standardised="is_standardised",
        centred="is_intercept_centred",
        root="covariance_factor",
        scale="scale_prior",
        non_centred="is_non_centred",
    ),
    "coefficients.horseshoe": _declare_stored_class(
        "models.regression.coefficients.horseshoe:HorseshoeShrinkage",
        "global_sd slab_sd information",
        share="global_sd_ratio",
        estimate="pilot_estimate",
        on_effects="is_on_effects",
    ),
    "coefficients.correlation": _declare_stored_class(
        "models.regression.coefficients.correlation:WeightCorrelation", "indices cholesky"
    ),
    "logistic.class_coefficients": _declare_stored_class(
        "models.regression.coefficients.multiclass:MulticlassCoefficientPrior",
        "encoder centre intercept mean shrinkage correlation named_priors prefix classes",
        standardised="is_standardised",
        centred="is_intercept_centred",
        root="covariance_factor",
        scale="scale_prior",
        non_centred="is_non_centred",
    ),
    "gp": _declare_stored_class("models.gp.family:GPRegression", "design process latent notes"),
    "gp.process": _declare_stored_class("models.gp.process:GaussianProcess", "inputs y mean covariance noise basis"),
    "gp.inducing": _declare_stored_class("models.gp.bases:InducingPointBasis", "points", sample="sample_inputs"),
    "gp.hilbert": _declare_stored_class(
        "models.gp.bases:HilbertBasis", "mean_squares", boxes="domains", wave_products="eigenfunction_products"
    ),
    "gp.hilbert.box": _declare_stored_class(
        "models.gp.bases:HilbertDomain",
        "columns margins harmonics",
        factor="factor_index",
        corner="lower_bounds",
        sides="side_lengths",
    ),
    "gp.pilot": _declare_stored_class("models.gp.pilot:GPPilotFit", "modes steps periods"),
    "gp_classifier": _declare_stored_class("models.gp.classification.family:GPClassification", "design latent classes"),
    "gp_classifier.fixed": _declare_stored_class(
        "models.gp.classification.fixed_kernel:FixedKernelLatent", "covariance inputs y prior_mean"
    ),
    "gp_classifier.learned": _declare_stored_class(
        "models.gp.classification.learned_kernel:LearnedKernelLatent", "covariance inputs y prior_mean pilot"
    ),
    "gp_classifier.inducing": _declare_stored_class(
        "models.gp.classification.inducing:InducingPointLatent",
        "covariance inputs y prior_mean pilot",
        chosen="inducing_indices",
    ),
    "gp_classifier.prior_mean": _declare_stored_class(
        "models.gp.classification.prior_mean:PriorMean", "log_odds variance_weight"
    ),
    "bayes": _declare_stored_class(
        "models.generative.family:BayesClassifierFamily", "name data weights blocks notes temperature"
    ),
    "bayes.weights": _declare_stored_class(
        "models.generative.weights:ClassWeights", given="prior_values", fixed="is_fixed", counts="class_counts"
    ),
    "bayes.categorical": _declare_stored_class(
        "models.generative.discrete:CategoricalBlock",
        "columns values codes smoothing pooled_row_count fixed_concentration",
        places="column_indices",
        classes="class_count",
    ),
    "bayes.binary": _declare_stored_class(
        "models.generative.discrete:BinaryBlock",
        "columns values codes smoothing pooled_row_count fixed_concentration",
        places="column_indices",
        classes="class_count",
    ),
    "bayes.count": _declare_stored_class(
        "models.generative.discrete:CountBlock",
        "columns values codes",
        places="column_indices",
        classes="class_count",
        typical="prior_mean_rate",
    ),
    "bayes.independent": _declare_stored_class(
        "models.generative.gaussian:DiagonalGaussianBlock",
        "columns values codes",
        places="column_indices",
        classes="class_count",
        scales="prior_settings",
    ),
    "bayes.scales": _declare_stored_class(
        "models.generative.scales:GaussianBlockPrior",
        "centre kappa",
        unit="unit_sd",
        typical="prior_covariance",
        prior_rows="prior_sample_size",
        pooling="pooling_weight",
        narrowing="residual_transform",
    ),
    "bayes.joint": _declare_stored_class(
        "models.generative.gaussian:FullGaussianBlock",
        "columns values codes",
        places="column_indices",
        classes="class_count",
        scales="prior_settings",
    ),
    "mixture": _declare_stored_class("models.mixture.family:GaussianMixture", "points graph"),
    "mixture.graph": _declare_stored_class(
        "models.mixture.graph:MixtureGraph", "pilot concentration mean_prior scale_prior", names="column_names"
    ),
    "mixture.pilot": _declare_stored_class(
        "models.mixture.pilot:MixturePilotFit",
        "points centre scale prior resolution",
        best="best_components",
        tight="narrow_priors",
    ),
    "mixture.conjugate": _declare_stored_class("reference.mixture:Conjugate", "kind mean strength degrees scatter"),
    "mixture.components": _declare_stored_class("reference.mixture:Components", "weights means covariances"),
}
