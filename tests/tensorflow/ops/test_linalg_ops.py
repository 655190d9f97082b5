import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support import floats, ints
from tests.tensorflow.oracle import Case, check, every_way, unary


def einsum(equation, *runs):
    feeds = [[floats(*shape, seed=i) for i, shape in enumerate(shapes)] for shapes in runs]
    return Case(lambda *xs: tf.einsum(equation, *xs), feeds, atol=1e-5)


test_cases = every_way(
    {
        "matmul": unary(
            lambda x: (tf.matmul(x, x, transpose_a=True), tf.matmul(x, x, transpose_b=True)),
            floats(2, 3),
            floats(4, 1),
            floats(0, 2),
        ),
        "batch_matmul_broadcasts": Case(
            lambda a, b: tf.matmul(a, b, adjoint_b=True),
            [[floats(2, 1, 3, 4), floats(5, 2, 4)], [floats(1, 3, 1, 2), floats(1, 6, 2)]],
        ),
        "integer_matmul": unary(lambda x: tf.matmul(x, x, transpose_a=True), ints(2, 3, dtype=np.int64) * 3**17),
        "einsum_heads": einsum("abc,cde->abde", [(2, 3, 4), (4, 2, 5)], [(0, 1, 4), (4, 2, 5)]),
        "einsum_scores": einsum("BTNH,BSNH->BNTS", [(2, 3, 2, 4), (2, 5, 2, 4)], [(1, 1, 2, 4), (1, 2, 2, 4)]),
        "einsum_empty_batch": einsum("bij,bkj->bik", [(2, 3, 4), (2, 1, 4)], [(0, 3, 4), (0, 1, 4)]),
        "einsum_ellipsis": einsum("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)], [(1, 3, 3, 4), (1, 4, 2)]),
        "einsum_diagonal": einsum("bii->bi", [(2, 3, 3)], [(1, 4, 4)]),
        "einsum_sums_a_free_label": einsum("ij,kl->ik", [(2, 3), (4, 5)], [(1, 2), (3, 0)]),
    }
)


@given(st.lists(st.text("abcd", max_size=4), min_size=1, max_size=2), st.permutations("abcd"), st.data())
def test_any_einsum(terms, order, data):
    result = [label for label in order if label in "".join(terms)][: data.draw(st.integers(0, 4))]
    runs = [data.draw(st.fixed_dictionaries(dict.fromkeys("abcd", st.integers(least, 3)))) for least in (0, 1)]
    shapes = [[tuple(sizes[label] for label in term) for term in terms] for sizes in runs]
    check(einsum(f"{','.join(terms)}->{''.join(result)}", *shapes))
