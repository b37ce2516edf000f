"""Size limits. Work that exceeds one raises `ValueError` before it starts. docs/limits.md describes each."""

# Data, formulas and bases
MAX_ARRAY_SIZE = 10**9  # values in any one array: 8 GB
MAX_TERM_FEATURES = 10**5  # from one basis or formula term; each is expanded symbolically
MAX_POLYNOMIAL_TERMS = 2 * 10**7  # degree × the terms in the binomial expansion of the centred powers
MAX_SPLINE_DEGREE = 25  # each value costs the square of the degree
MAX_FORMULA_DEGREE = 100  # of `poly` or `bs`
MAX_SMOOTH_BASIS_SIZE = 200  # the `k` of a smooth
MAX_SMOOTH_LEVELS = 200  # of its `by` factor
MAX_GROUP_EFFECTS = 30  # for each level of one grouping factor; their correlations grow as the square
MAX_CLASSES = 1000
MAX_ORDINAL_CLASSES = 100  # each cutpoint is a column of the design
MAX_REPEATED_ROWS = 5 * 10**7  # the sum of the frequency weights, for LOO, cross-validation and calibration
MAX_COUNT = 10**12  # above it, y log mu - mu loses its digits to rounding

# Methods
MAX_HESSIAN_PARAMETERS = 2000
MAX_FULL_RANK_PARAMETERS = 500
MAX_QUADRATURE_COEFFICIENTS = 2
MAX_QUADRATURE_HYPERPARAMETERS = 3
MAX_PATH_COUNT = 1000  # of Pathfinder
MAX_FOLDS = 10_000
MAX_CALIBRATION_RUNS = 10_000
MAX_UNPREDICTABLE_FOLD_ROWS = 200  # locating each one costs a few predictions
MAX_EFFECT_ROWS = 5000  # of an `Estimate`: levels × groups × classes

# Gaussian processes
MAX_EXACT_GP_ROWS = 10_000  # 800 MB for each n × n matrix
MAX_GP_PAIR_DIFFERENCES = 2 * 10**8  # pairs of rows × columns: 1.6 GB
MAX_JOINT_DRAW_ROWS = 10_000  # joint draws need the rows' covariance matrix
MAX_AVERAGED_GP_ROWS = 50_000  # rows × compared values, in an effect; the time is quadratic
MAX_APPROXIMATION_SIZE = 4000
MAX_HSGP_COLUMNS = 3  # the basis size is exponential in the column count
MAX_KERNEL_TERMS = 64
MAX_FIXED_GP_CLASSIFIER_ROWS = 2000
MAX_LEARNED_GP_CLASSIFIER_ROWS = 1000
MAX_GP_CLASSIFIER_PAIR_DIFFERENCES = 2 * 10**8  # rows² × columns, with a learned kernel: 1.6 GB

# Bayes classifiers and clustering
MAX_CLASS_COVARIANCE_ENTRIES = 200_000  # classes × columns²: 6.4 GB for 4,000 draws
MAX_COMPONENTS = 200
MAX_MIXTURE_COVARIANCE_ENTRIES = 50_000  # components × columns²: 1.6 GB for 4,000 draws
MAX_ENUMERATED_POINTS = 16
MAX_ENUMERATED_ASSIGNMENTS = 3**12
MAX_KMEANS_DISTANCES = 5 * 10**8  # rows × k
MAX_KERNEL_KMEANS_ROWS = 10_000  # 800 MB for the Gram matrix

# Files
MAX_FILE_BYTES = 500_000_000  # after decompression
MAX_FILE_CELLS = 50_000_000
MAX_FILE_COLUMNS = 20_000
MAX_CELL_LENGTH = 10_000_000
MAX_WORKBOOK_BYTES = 200_000_000  # unzipped
MAX_WORKBOOK_ROWS = 2**20  # Excel's own limit
MAX_MANIFEST_BYTES = 2**28
