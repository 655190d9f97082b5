import random

from yobx.stablehlo.translation.size_tables import always_equal, simplified
from yobx.stablehlo.translation.sizes import Atom, larger, size_from

H, W = (size_from(Atom(name, "axis", ("x", axis))) for axis, name in enumerate("hw"))


def value_at(size, h):
    def of(atom):
        if atom.kind == "axis":
            return h
        a, b = (value_at(operand, h) for operand in atom.operands)
        return a // b if atom.kind == "//" else max(a, b)

    if isinstance(size, int):
        return size
    return sum(factor * (of(atoms[0]) if atoms else 1) for atoms, factor in size.terms.items())


def random_size(rng, depth):
    if not depth:
        return rng.choice([-1, 1, 2]) * H + rng.randint(-40, 40)
    a, b = random_size(rng, depth - 1), rng.choice([0, 1, random_size(rng, depth - 1)])
    return rng.choice([a + b, a - b, larger(a, b), a // 2, a // 3])


def test_a_simplified_size_has_the_same_values():
    rng, changed = random.Random(0), 0
    for _ in range(100):
        size = random_size(rng, 3)
        changed += simplified(size) != size
        for h in (*range(0, 200, 13), 1001, 65538):
            assert value_at(simplified(size), h) == value_at(size, h), size
    assert changed > 10


def test_equality_of_products():
    halves = (H + 1) // 2 * ((W + 1) // 2)
    assert always_equal(halves, (H - H // 2) * (W - W // 2))
    assert not always_equal(halves, (H - H // 2) * (W // 2))
    assert not always_equal(halves, halves + larger(H - 5000, 0))
    assert not always_equal((H - 1) * (H - 2) * (H - 3), 0)
