import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph import rewrite_graph

from ppl_models.compilation.indexing_rewrites import SCALAR_INDEX_REWRITE, SPLIT_REWRITE

ARRAY, GROUPS = np.arange(60.0).reshape(3, 4, 5), np.array([2, 0, -1, 2])


def evaluate_rewritten(outputs, rewrite, x):
    outputs = rewrite_graph(outputs, include=[], custom_rewrite=rewrite)
    return [output.eval({x: ARRAY}, mode="FAST_COMPILE") for output in outputs]


@pytest.mark.parametrize(
    "indices",
    [
        (GROUPS, 1),
        (-1, GROUPS),
        (1, 3, GROUPS),
        (GROUPS.reshape(2, 2), 0, -2),
        (1, slice(None), GROUPS),
        (GROUPS, GROUPS, 0),
        (np.array([True, False, True]), 1),
    ],
)
def test_lookup_matches_numpy(indices):
    x = pt.dtensor3()
    np.testing.assert_array_equal(evaluate_rewritten([x[indices]], SCALAR_INDEX_REWRITE, x)[0], ARRAY[indices])


@pytest.mark.parametrize(("axis", "sizes"), [(0, [1, 2]), (1, [0, 3, 1]), (2, [2, 3, 0])])
def test_split_matches_numpy(axis, sizes):
    x = pt.dtensor3()
    actual = evaluate_rewritten(list(pt.split(x, sizes, axis=axis)), SPLIT_REWRITE, x)
    for values, expected in zip(actual, np.split(ARRAY, np.cumsum(sizes)[:-1], axis), strict=True):
        np.testing.assert_array_equal(values, expected)
