"""Shifts, bitcasts and random numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import yobx
from tests.stablehlo.support import check
from tests.support import floats, run, session_for

slow = pytest.mark.slow
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, -1.5, 2.5, 0.3, 65520, -3e38, 1e-30, 6.1e-5, 1.00390625])
KEYS = np.uint32([0, 42]), np.uint32([2**32 - 1, 2**31])


@pytest.mark.parametrize(
    "dtype",
    [
        "int32",
        *(pytest.param(name, marks=slow) for name in ["uint32", "int8", "uint8", "int16", "uint16", "int64", "uint64"]),
    ],
)
def test_shifts_and_counts(dtype):
    def function(x, n):
        shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
        shifted = [shift(x, amount) for shift in shifts for amount in (n, jnp.full_like(x, 3), jnp.full_like(x, 64))]
        return shifted, lax.population_count(x), lax.clz(x), lax.mulhi(x, n)

    limits = np.iinfo(dtype)
    edges = np.array(
        [*np.array([0, 1, -1, 5, limits.bits - 1, limits.bits, 100]).astype(dtype), limits.max, limits.min], dtype
    )
    with jax.enable_x64(limits.bits == 64):
        check(function, tuple(grid.ravel() for grid in np.meshgrid(edges, edges)))


def test_jax_reads_the_bits_of_nan_only_to_pass_it_on():
    def function(x, y):
        return jnp.signbit(x), jnp.copysign(x, y), jnp.frexp(x), jnp.nextafter(x, y)

    check(function, tuple(grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)), rtol=0, atol=0)


def test_bitcasts():
    def function(x):
        narrow = lax.bitcast_convert_type(x, np.uint8)
        return x.view(np.int32), narrow, lax.bitcast_convert_type(narrow[:, ::-1], np.int32)

    converted = check(function, SPECIAL[1:], floats(3))
    with pytest.raises(Exception, match=r"bits.of.a.NaN"):
        run(session_for(converted.proto), SPECIAL)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=slow)])
def test_reduce_precision(dtype):
    formats = (5, 10), (8, 7), (8, 23), (4, 3), (2, 0), (1, 2), (11, 52)
    with np.errstate(over="ignore"):
        x = np.concatenate([SPECIAL, np.arange(-64, 64, dtype=np.float32) / 16, floats(50)]).astype(dtype)
    check(lambda x: [lax.reduce_precision(x, *bits) for bits in formats], x, rtol=0, atol=0)


def test_random_bits_and_uniform_floats_are_exact():
    def function(key, x):
        first, second = random.split(key)
        return random.bits(random.fold_in(first, 7), x.shape), random.uniform(second, x.shape)

    check(function, (KEYS[0], floats(2, 3)), (KEYS[1], floats(5, 3)), rtol=0, atol=0)


DRAWS = {
    "normal": lambda key, x: random.normal(key, x.shape),
    "narrow": lambda key, x: [random.bits(key, x.shape, np.uint8), random.uniform(key, x.shape, np.float16)],
    "bernoulli": lambda key, x: random.bernoulli(key, 0.3, x.shape),
    "categorical": random.categorical,
    "randint": lambda key, x: random.randint(key, x.shape, -5, 1000),
    "permutation": lambda key, x: random.permutation(key, x, axis=1),
    "constant key": lambda key, x: x + random.normal(random.key(3), x.shape),
    "rbg": lambda key, x: random.uniform(random.split(random.wrap_key_data(jnp.tile(key, 2), impl="rbg"))[1], x.shape),
}


@slow
@pytest.mark.parametrize("name", DRAWS)
def test_draws(name):
    converted = check(DRAWS[name], (KEYS[0], floats(2, 7)), (KEYS[1], floats(5, 7)))
    assert converted.verify(locate=True).ok


@slow
def test_a_typed_key_is_an_input_of_two_words():
    converted = yobx.to_onnx(lambda key: random.bits(key, (5,)), [random.key(0)])
    (got,) = run(session_for(converted.proto), KEYS[1])
    np.testing.assert_array_equal(got, random.bits(random.wrap_key_data(KEYS[1]), (5,)))
    assert converted.verify().ok


@slow
@pytest.mark.parametrize("algorithm", lax.RandomAlgorithm)
def test_rng_bit_generator(algorithm):
    def function(key):
        cases = [((), "uint32"), ((3, 5, 1), "uint32"), ((3, 4, 2), "uint16"), ((5,), "uint8"), ((3, 3), "uint64")]
        return [lax.rng_bit_generator(key, *case, algorithm) for case in cases]

    with jax.enable_x64():
        check(function, np.uint32([1, 2, 3, 4]), np.uint32([9, 2**32 - 1, 2**32 - 2, 2**32 - 1]))


def test_an_empty_array_can_be_filled():
    check(lambda x: lax.dynamic_update_slice(lax.empty(x.shape, x.dtype), x, (0, 0)), floats(2, 3), floats(4, 3))
