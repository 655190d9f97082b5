"""Dynamic sizes that are sums of others, as the mask of a decoding step is past + new long."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from yobx._errors import ArgumentError
from yobx.torch.tracing.arguments import Leaf, Sizes, example_sizes


class Sum(NamedTuple):
    factors: dict[Hashable, int]
    offset: int = 0

    def value(self, sizes: Mapping[Hashable, Any]) -> Any:
        return self.offset + sum(factor * sizes[variable] for variable, factor in self.factors.items())


#: Maps the variable of a dynamic axis to the sum that it equals.
Sums = dict[Hashable, Sum]


def named_sums(leaves: Sequence[Leaf]) -> Sums:
    """Reads the axes whose names are sums of other axes' names and of numbers, such as "past+new" or "past+1"."""
    sizes, sums = example_sizes(leaves), Sums()
    for name in (variable for variable in sizes if isinstance(variable, str) and "+" in variable):
        terms = [term.strip() for term in name.split("+")]
        variables = [term for term in terms if not term.isdecimal()]
        if variables and sizes.keys() >= {*variables}:
            sums[name] = Sum({v: variables.count(v) for v in variables}, sum(int(n) for n in terms if n.isdecimal()))
            if sums[name].value(sizes) != sizes[name]:
                raise ArgumentError(f"the axis {name!r} has size {sizes[name]} in the example, which is not that sum")
    return sums


def sum_in(difference: Any, symbols: Mapping[Hashable, Any]) -> Sums:
    """Solves `difference == 0` for a variable that is a sum of others, if any is. `symbols` has each variable's."""
    terms = difference.as_coefficients_dict()
    if not terms.keys() <= {1, *symbols.values()} or not all(n.is_Integer for n in terms.values()):
        return {}
    factors = {variable: int(terms[symbol]) for variable, symbol in symbols.items() if symbol in terms}
    for total, sign in factors.items():
        found = Sum({v: -sign * n for v, n in factors.items() if v != total}, -sign * int(terms.get(1, 0)))
        if abs(sign) == 1 and min(found.factors.values(), default=0) > 0 and (len(factors) > 2 or found.offset > 0):
            return {total: found}
    return {}


def possible_sums(sizes: Sizes) -> Iterator[tuple[Hashable, Sum]]:
    """Yields each size that happens to be the sum of two others, or to be one more than another."""
    for total in sizes:
        others = [variable for variable in sizes if variable != total]
        sums = [*(Sum({a: 1, b: 1}) for a, b in combinations(others, 2)), *(Sum({a: 1}, 1) for a in others)]
        yield from ((total, found) for found in sums if found.value(sizes) == sizes[total])


def with_sums(sums: Sums, sizes: Sizes, chosen: Collection[Hashable] = ()) -> Sizes:
    """Returns sizes at which the sums hold. It keeps the `chosen` variables as they are, if it can."""
    sizes = dict(sizes)
    for total, found in sums.items():
        free = [variable for variable, factor in found.factors.items() if factor == 1 and variable not in chosen]
        if total in chosen and free:
            sizes[max(free, key=sizes.__getitem__)] += sizes[total] - found.value(sizes)
        sizes[total] = found.value(sizes)
    return sizes
