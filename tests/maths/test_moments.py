import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array

from stream_linreg.maths.matrix import Matrix
from stream_linreg.maths.moments import Moments
from stream_linreg.maths.summaries import Summaries

WIDTH = 3
laws = settings(deadline=None, max_examples=60)


@st.composite
def batches(draw):
    """Rows with gaps, and whole weights so that they can stand for repetition."""
    height = draw(st.integers(0, 12))
    values = st.integers(-(10**6), 10**6).map(lambda n: n / 1000) | st.just(np.nan)
    rows = draw(arrays(np.float64, (height, WIDTH), elements=values))
    return rows, draw(arrays(np.float64, height, elements=st.integers(1, 5)))


def moments(rows, weights):
    return Moments.of(Matrix(np.nan_to_num(rows)), weights)


def facts(state):
    if isinstance(state, Moments):
        return np.concatenate(([state.weight], state.mean, state.comoment.ravel()))
    parts = (state.count, state.weight, state.mean, state.squares, state.low, state.high)
    return np.concatenate((*parts, state.l1_norm, state.non_zeros))


def assert_same(left, right):
    np.testing.assert_allclose(facts(left), facts(right), rtol=1e-10, atol=1e-7)


both = pytest.mark.parametrize("of", [moments, Summaries.of])


@both
@laws
@given(batches(), batches())
def test_a_merge_equals_one_pass_over_all_rows_in_either_order(of, a, b):
    whole = of(np.vstack((a[0], b[0])), np.concatenate((a[1], b[1])))
    assert_same(of(*a).merge(of(*b)), whole)
    assert_same(of(*b).merge(of(*a)), whole)


@both
@laws
@given(batches(), batches(), batches())
def test_merging_is_associative(of, a, b, c):
    a, b, c = of(*a), of(*b), of(*c)
    assert_same(a.merge(b).merge(c), a.merge(b.merge(c)))


@laws
@given(batches())
def test_empty_is_the_identity(a):
    assert_same(moments(*a).merge(Moments.empty(WIDTH)), moments(*a))
    assert_same(Summaries.empty(WIDTH).merge(Summaries.of(*a)), Summaries.of(*a))


@laws
@given(batches())
def test_a_weight_equals_repetition(a):
    repeated = np.repeat(a[0], a[1].astype(int), axis=0)
    assert_same(moments(*a), moments(repeated, None))
    weighted, plain = Summaries.of(*a), Summaries.of(repeated)
    for name in ("weight", "mean", "squares", "l1_norm"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(plain, name), atol=1e-7)


@laws
@given(batches(), batches())
def test_rows_that_are_taken_out_leave_no_trace(a, b):
    assert_same(
        moments(*a).merge(moments(*b)).without(moments(*b), dense=a[0].shape[1]), moments(*a)
    )


@laws
@given(batches(), batches(), st.floats(0.01, 1))
def test_fading_commutes_with_merging(a, b, factor):
    a, b = moments(*a), moments(*b)
    assert_same(a.merge(b).scaled(factor), a.scaled(factor).merge(b.scaled(factor)))


def test_moments_match_numpy_whether_columns_are_dense_or_sparse():
    random = np.random.default_rng(0)
    rows = random.normal(size=(200, 6)) * (random.random((200, 6)) < 0.3)
    weights = random.integers(1, 4, 200)
    found = Moments.of(Matrix(rows[:, :2], csr_array(rows[:, 2:])), weights * 1.0)
    np.testing.assert_allclose(found.mean, np.average(rows, axis=0, weights=weights))
    np.testing.assert_allclose(
        found.comoment / (weights.sum() - 1), np.cov(rows.T, fweights=weights)
    )


def test_summaries_match_numpy_and_skip_gaps():
    values = np.array([[1.0, np.nan], [0.0, np.nan], [-4.0, 2.0], [np.nan, 3.0]])
    found = Summaries.of(values)
    assert found.count.tolist() == [3, 2]
    assert found.non_zeros.tolist() == [2, 2]
    assert found.l1_norm.tolist() == [5, 5]
    assert (found.low.tolist(), found.high.tolist()) == ([-4, 2], [1, 3])
    np.testing.assert_allclose(found.squares / found.count, np.nanvar(values, axis=0))


def test_a_large_offset_costs_no_digits_of_the_variance():
    total = Summaries.empty(1)
    for step in (1, 2, 3):
        total = total.merge(Summaries.of(np.array([[1e15 + step]])))
    assert total.squares[0] / 2 == 1
