"""Gathers, scatters, reductions and sorts."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.mlir import serialize_portable_artifact
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir.dialects import stablehlo

import yobx
from tests.stablehlo.support import check, convert
from tests.support import SPECIAL, assert_same, floats, ints, op_counts, run

BLOCKS = floats(2, 5, 7), floats(3, 4, 6), floats(0, 1, 2)
#: These rows have ties, NaN at any place, zeros of both signs, and nothing but infinity.
ROWS = np.stack([SPECIAL, SPECIAL[::-1], np.nan_to_num(SPECIAL).round(), np.full(15, -np.inf), np.tile(SPECIAL[:5], 3)])
ROWS = ROWS.astype(np.float32)
UPDATES = (
    (floats(4, 3), np.int32([1, -1, 7, 1, 3, -9, 1]), floats(7, 3)),
    (ROWS[:, :3], ints(15), ROWS[2:].T[::-1].copy()),
    (floats(2, 3), ints(0), floats(0, 3)),
)


def test_subscripts_on_dynamic_axes_are_plain_slices():
    def function(x):
        return x[:, 1:], x[:, -1], x[:, ::-1], x[:, 1::2, ::3], x[::-1, 1:, -1], x.at[:, 1:].add(x[:, :-1])

    assert op_counts(check(function, *BLOCKS).proto).keys() == {"Slice", "Gather", "Add", "Concat"}


def test_lookups_are_one_gather():
    table, feeds = jnp.asarray(floats(10, 4)), (ints(2, 3, low=-13, high=13), ints(3, 9, low=-13, high=13))
    counts = op_counts(check(lambda i: jnp.take(table, i, axis=0), *feeds).proto)
    assert counts["Gather"] == 1
    assert not counts.keys() & {"Reshape", "Transpose", "Shape"}
    along = check(partial(jnp.take_along_axis, axis=1), *((floats(len(i), 2 + len(i)), i) for i in feeds))
    assert op_counts(along.proto)["GatherElements"] == 1


def test_scatters_drop_what_is_outside_and_apply_repeats_in_order():
    def function(x, i, new):
        at = x.at[i]
        return at.set(new), at.add(new), at.max(new), at.apply(lambda y: y * 2 + 1), x.at[:, 1:].set(0)

    check(function, *UPDATES)


def test_reductions():
    def function(x):
        whole = x.astype(np.int32)
        usual = x.max(1), x.argmax(1), x.argmin(0), (x > 0).all(1), whole.prod(1), lax.reduce(x, 3.0, lax.min, (0,))
        return usual, lax.reduce(whole, 5, lax.bitwise_xor, (1, 0))

    check(function, ROWS, floats(2, 1))
    check(lambda x: (x.argmax(1), x.max(0, initial=-1), jnp.sort(x, 0), lax.top_k(x, 2)), floats(0, 3), floats(2, 3))


def test_sorts():
    check(lambda x: (jnp.sort(x), jnp.argsort(x, 0, descending=True), lax.top_k(x, 5)), ROWS, floats(2, 5))


@pytest.mark.slow
def test_more_subscripts():
    def function(x):
        past_the_end = x[:, jnp.arange(x.shape[1]) * 2], x[:, jnp.arange(x.shape[1]) + 1]
        steps = jnp.arange(x.shape[1])[:, None]
        numbers = lax.GatherDimensionNumbers((0, 2), (1,), (1,))
        clamped = [
            lax.gather(x, i, numbers, (x.shape[0], 1, 1), mode="clip") for i in (steps + 1, steps * 2, steps + -1)
        ]
        written = x.at[:, 0].set(1), x.at[:, ::2].multiply(3), x.at[:, 1:].add(x[:, :-1]), x.at[..., -1].subtract(1)
        return x[:, 0, ::-2], x[:, ::2, ::2], x[:, None, :-1:2], x[..., 1::2], past_the_end, clamped, written

    check(function, *BLOCKS)


@pytest.mark.slow
def test_one_slice_is_written_only_if_it_fits():
    def function(x, i):
        numbers = lax.ScatterDimensionNumbers((0, 1, 2), (), (1,))
        window = lax.scatter_mul(x, i[None], x[:, :2, 1:], numbers, mode="drop")
        fixed = x.at[:, 2].max(0), x.at[:, -3].set(0), x.at[:, -1].set(0), x.at[:, 1:-1, 0].add(1), x.at[...].set(2)
        return x.at[:, i].set(7), x.at[:, i, i].apply(jnp.sin), x.at[:, i[None]].add(1), window, fixed

    blocks = *BLOCKS[:2], floats(0, 2, 1)
    check(function, *((x, np.int32(i)) for x in blocks for i in (-9, -1, 0, 3, 4, 5)))


def slice_case(seed, sizes):
    """Draws dimension numbers. `sizes` are those of the operand's axes, and then those of the indices' own axes."""
    rng = np.random.default_rng(seed)
    roles = rng.choice(["whole", "part", "first", "row", "window", "batch"], rng.integers(1, 5))

    def axes(*wanted):
        return tuple(axis for axis, role in enumerate(roles) if role in wanted)

    batch = [*axes("batch"), *range(4, 4 + rng.integers(3))]
    batch = rng.permutation(batch).astype(int).tolist()
    kept, indexed = axes("whole", "part", "window"), tuple(rng.permutation(axes("row", "window")).astype(int).tolist())
    slice_axes = tuple(sorted(rng.permutation(len(batch) + len(kept))[: len(kept)].tolist()))
    numbers = slice_axes, axes("first", "row"), indexed, axes("batch"), tuple(map(batch.index, axes("batch")))

    def slice_sizes(x):
        return [{"whole": n, "part": n - 1, "window": 2}.get(role, 1) for n, role in zip(x.shape, roles, strict=True)]

    indices = ints(*(sizes[axis] for axis in batch), len(indexed), low=-1, high=5, seed=seed)
    return numbers, slice_sizes, (floats(*sizes[: len(roles)]), indices)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_any_dimension_numbers(seed):
    numbers, slice_sizes, feed = slice_case(seed, (3, 4, 5, 6, 2, 3))

    def function(x, i):
        mode = "promise_in_bounds"  # With it, JAX leaves the indices that are out of range to XLA.
        slices = lax.gather(x, i, lax.GatherDimensionNumbers(*numbers), slice_sizes(x), mode=mode)
        scatters = (
            (lax.scatter_add, lax.scatter_max, lax.scatter) if numbers[2] or i.ndim == len(numbers[3]) + 1 else ()
        )
        written = [scatter(x, i, slices + 1, lax.ScatterDimensionNumbers(*numbers), mode=mode) for scatter in scatters]
        return slices, written

    check(function, feed, *([slice_case(seed, (5, 3, 4, 7, 1, 0))[2]] if seed % 2 else []))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "float64", "complex64"])
def test_other_dtypes(dtype):
    def function(x, i, new):
        x, new = (lax.complex(y, y[::-1]) if dtype == "complex64" else y.astype(dtype) for y in (x, new))
        at, index = x.at[i], i.astype(np.uint64 if dtype == "int64" else np.uint8)
        moved = x[index], x[i, i], at.set(new), jnp.sort(new, 0), jnp.argsort(x)
        ordered = () if dtype == "complex64" else (at.min(new), x.argmax(0), x.max(1), lax.top_k(x, 2))
        return moved, () if dtype == "bool" else (at.add(new), at.multiply(new)), x.sum(1), x.prod(1), ordered

    with jax.enable_x64():
        check(function, *(tuple(y.round() if y.ndim > 1 else y for y in feed) for feed in UPDATES[::2]))


@pytest.mark.slow
def test_reductions_by_any_body():
    def compose(f, g):  # Of two affine maps, which is associative and not commutative.
        return f[0] * g[0], f[1] * g[0] + g[1]

    def function(x):
        whole = (x * 9).astype(np.int32)
        larger = lax.reduce(x, -np.inf, lambda a, b: lax.cond(a > b, lambda: a, lambda: b), (2,))
        apart = lax.reduce((x, whole), (1.0, 7), lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])), (0, 1))
        return (
            larger,
            apart,
            lax.reduce((whole, whole), (1, 0), compose, (1,)),
            lax.reduce(x, -np.inf, jnp.logaddexp, (0, 2)),
        )

    check(function, *BLOCKS)
    check(function, BLOCKS[0])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_total_order(dtype):
    def function(x):
        keys = lax.sort((x > 0, x, -x), 1, is_stable=True, num_keys=2)
        places = [jnp.searchsorted(jnp.sort(ROWS[0]).astype(dtype), x, side) for side in ("left", "right")]
        return keys, places, lax.top_k(x, x.shape[1] - 1), lax.top_k(x, 2, axis=0), 1 / jnp.sort(x)

    with jax.enable_x64():
        check(function, ROWS.astype(dtype), floats(2, 4, dtype=dtype))


@pytest.mark.slow
def test_approximate_top_k_is_exact():
    check(lambda x: (lax.approx_max_k(x, 2), lax.approx_min_k(x, x.shape[1] - 1, 1)), *BLOCKS[:2])


@pytest.mark.slow
def test_each_op_is_found_right_alone():
    def function(x, i, new):
        bodies = x.at[i].apply(jnp.sin), lax.reduce(x, -np.inf, jnp.logaddexp, (0,))
        return (
            x[i],
            x[1:],
            x.at[i].add(new),
            bodies,
            x.argmax(0),
            jnp.sort(x, 0),
            lax.top_k(x, 2),
            lax.approx_max_k(x, 2),
        )

    report = convert(function, UPDATES[0], UPDATES[2]).verify(locate=True)
    assert report.ok, report
    assert "could not" not in str(report)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_verify_leaves_open_only_the_order_of_equal_keys_in_an_unstable_sort(dtype):
    def function(x):
        return lax.sort((x // 8, x[::-1] * 7), is_stable=False), jnp.argsort(x // 8, stable=False, descending=True)

    def sorts_apart(g, sts, outputs, op):
        return tuple(g.make_node("TopK", [sts[x.name], [100]], 2, largest=0)[0] for x in op.inputs)

    example = [jnp.asarray(ints(4, 100).astype(dtype))]
    assert yobx.to_onnx(function, example).verify().ok
    assert not yobx.to_onnx(function, example, extra_converters={"sort": sorts_apart}).verify().ok


UNWRITTEN_BY_JAX = """
!f = tensor<f32>
!i = tensor<i32>
!floats = tensor<3x5xf32>
!ints = tensor<3x5xi32>
func.func public @main(%x: !floats, %n: !ints, %at: tensor<3xi32>) -> (!floats, !floats, !ints, !floats, !ints) {
  %mapped = "stablehlo.map"(%x, %n) ({
  ^bb0(%a: !f, %b: !i):
    %c = stablehlo.convert %b : (!i) -> !f
    %d = stablehlo.subtract %a, %c : !f
    stablehlo.return %d : !f
  }) {dimensions = array<i64: 0, 1>} : (!floats, !ints) -> !floats
  %both:2 = "stablehlo.scatter"(%x, %n, %at, %mapped, %n) ({
  ^bb0(%a: !f, %b: !i, %c: !f, %d: !i):
    %larger = stablehlo.compare GT, %c, %a : (!f, !f) -> tensor<i1>
    %e = stablehlo.select %larger, %c, %a : tensor<i1>, !f
    %g = stablehlo.select %larger, %d, %b : tensor<i1>, !i
    stablehlo.return %e, %g : !f, !i
  }) {scatter_dimension_numbers = #stablehlo.scatter<
    update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
    : (!floats, !ints, tensor<3xi32>, !floats, !ints) -> (!floats, !ints)
  %top:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 5 : i64}, mhlo.version = 1 : i64}
    : (!floats) -> (!floats, !ints)
  return %mapped, %both#0, %both#1, %top#0, %top#1 : !floats, !floats, !ints, !floats, !ints
}"""


@pytest.mark.slow
def test_ops_that_only_other_writers_of_stablehlo_use():
    feed = floats(3, 5), ints(3, 5), np.int32([2, 3, 2])
    like = jax.export.export(jax.jit(lambda x, n, at: (x, x, n, x, n + at[0])))(*feed)
    with make_ir_context():
        serialized = serialize_portable_artifact(UNWRITTEN_BY_JAX, stablehlo.get_current_version())
    exported = replace(like, mlir_module_serialized=serialized)
    assert_same(run(yobx.to_onnx(exported).proto, *feed), exported.call(*feed))


def test_a_portable_file_has_the_plain_operators():
    converted = convert(lambda x: (x.argmax(1), lax.top_k(x, 2)), (floats(2, 5),), target="portable")
    assert op_counts(converted.proto).keys() <= {"ArgMax", "TopK", "GatherElements", "Cast"}
