"""The matcher for the statistics of a normalisation: the variance, or the mean square, of a tensor along some axes."""

from __future__ import annotations

from contextlib import suppress

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.analysis.patterns import NoMatch, constant_axes, number, uniform_value
from yobx.passes.cleanup.narrowing import is_cast, widened_from


class Moments:
    """A match of `spread`, the value under a normalisation's square root. The constructor raises `NoMatch` if it fails.

    `spread` equals `epsilon` plus the variance of `x` over `axes`, and `mean` is the value that holds the mean of `x`.
    If `mean` is None, `spread` equals `epsilon` plus the mean square of `x`.
    """

    def __init__(self, g: GraphBuilder, spread: str) -> None:
        self._g = g
        #: The nodes between `x` and `spread`.
        self.nodes: set[Node] = set()
        self.axes: list[int] = []
        self.mean: str | None = None
        variance, self.epsilon = self._match_with_number(spread, "Add")
        #: The number of groups, where each statistic is repeated for the channels of its group, as in Flax.
        self.groups: int | None = None
        if editor.producer(g, variance, "Reshape", "Squeeze", "Unsqueeze"):
            variance, self.groups = self._match_repeat(variance)
        is_widened = is_cast(g, editor.producer(g, variance), FLOAT32, FLOAT16)
        if is_widened:
            (variance,) = self._match_node(variance, "Cast")
        if editor.producer(g, variance, "Relu"):
            (variance,) = self._match_node(variance, "Relu")
        elif editor.producer(g, variance, "Max"):
            variance, floor = self._match_with_number(variance, "Max")
            if floor != 0:
                raise NoMatch
        if editor.producer(g, variance, "Sub"):  # mean(x * x) - mean(x) ** 2
            variance, correction = self._match_node(variance, "Sub")
            self.x = self._match_square(self._match_mean(variance))
            self.mean = self._match_square(correction)
            if self._match_mean(self.mean) != self.x:
                raise NoMatch
        else:
            self.x = self._match_square(self._match_mean(variance))
        self._match_centring()
        if is_widened:
            self._match_casts()
        if self.groups is not None:
            self._match_groups()

    def _match_repeat(self, name: str) -> tuple[str, int]:
        """Matches (batch, 1, ..., 1, channels) as a repeat of (batch, groups). Returns that value, and its groups."""
        g, shape = self._g, self._g.get_shape(name) or ()
        while editor.producer(g, name, "Reshape", "Squeeze", "Unsqueeze"):
            name = self._match_node(name)[0]
        batch, groups, *members = g.get_shape(name) or (None, None)
        if editor.producer(g, name, "Expand"):
            name = self._match_node(name)[0]
            if g.get_shape(name) != (batch, groups, 1):
                raise NoMatch
            name = self._match_node(name, "Reshape", "Unsqueeze")[0]
        if g.get_shape(name) != (batch, groups) or not isinstance(groups, int) or len(members) > 1:
            raise NoMatch
        if not isinstance(count := members[0] if members else 1, int):
            raise NoMatch
        if shape != (batch, *[1] * (len(shape) - 2), groups * count):
            raise NoMatch
        return name, groups

    def _match_groups(self) -> None:
        """Makes `x` the tensor whose last axis was split into the groups, and `mean` the mean for each channel."""
        g, split = self._g, self._g.get_shape(self.x) or ()
        whole = self._match_node(self.x, "Reshape", "Unsqueeze")[0]
        shape = g.get_shape(whole) or ()
        is_split = len(shape) > 1 and split[:-1] == (*shape[:-1], self.groups) and isinstance(split[-1], int)
        if not is_split or self.axes != [*range(1, len(split) - 2), len(split) - 1]:
            raise NoMatch
        centring = next((node for node in editor.consumers(g, whole) if node.kind == "Sub"), None)
        if centring is None or g.get_rank(centring.operands[1]) != len(shape):
            raise NoMatch
        if self._match_repeat(centring.operands[1]) != (self.mean, self.groups):
            raise NoMatch
        self.x, self.mean = whole, centring.operands[1]

    def _match_casts(self) -> None:
        """Makes `x` and `mean` their float16 forms. `tf.nn.moments` computes in float32, and casts its results back."""
        readers = editor.consumers(self._g, self.mean) if self.mean else []
        cast = next((reader for reader in readers if is_cast(self._g, reader, FLOAT32, FLOAT16)), None)
        if cast is None or (x := widened_from(self._g, self.x)) is None:
            raise NoMatch
        self.nodes.add(cast)
        self.x, self.mean = x, cast.results[0]

    def _match_centring(self) -> None:
        """If `x` is a tensor minus its own mean, in either order, makes that tensor `x` and records the mean."""
        difference = editor.producer(self._g, self.x, "Sub")
        if difference is None:
            return
        matched_before = set(self.nodes)
        for x, mean in (difference.operands, difference.operands[::-1]):
            with suppress(NoMatch):
                if self.groups is not None:  # The mean has to get its axes back first.
                    restoring = editor.producer(self._g, mean, "Unsqueeze")
                    if restoring is None or constant_axes(self._g, restoring) != self.axes:
                        raise NoMatch
                    mean = self._match_node(mean)[0]
                if self._match_mean(mean) == x:
                    self.x, self.mean = x, mean
                    self.nodes.add(difference)
                    return
            self.nodes = set(matched_before)

    def _match_node(self, name: str, *kinds: str) -> list[str]:
        """Adds the node that computes `name` to the match, and returns its operands."""
        node = editor.producer(self._g, name, *kinds)
        if node is None:
            raise NoMatch
        self.nodes.add(node)
        return node.operands

    def _match_with_number(self, name: str, kind: str) -> tuple[str, float]:
        """Matches `name` as `kind(x, c)` for a constant number c, in either order, and returns x and c."""
        operands = self._match_node(name, kind)
        if len(operands) != 2:
            raise NoMatch
        for other, constant in (operands, operands[::-1]):
            if (value := number(self._g, constant)) is not None:
                return other, value
        raise NoMatch

    def _match_square(self, name: str) -> str:
        """Matches `name` as `x * x` or `x ** 2`, and returns x."""
        x, other = self._match_node(name, "Mul", "Pow")
        is_square = other == x if editor.producer(self._g, name, "Mul") else number(self._g, other) == 2
        if not is_square:
            raise NoMatch
        return x

    def _match_mean(self, name: str) -> str:
        """Matches `name` as the mean of a tensor, and returns that tensor.

        The mean may be guarded against a count of 0. The match ignores what the guard gives: the normalised tensor is
        then empty too, so any value will do.
        """
        g = self._g
        counts: list[str] = []  # The values that must all be the number of elements in each mean.
        if editor.producer(g, name, "Where"):  # This guard gives 0 for a count of 0.
            condition, _, name = self._match_node(name, "Where")
            test = editor.producer(g, condition, "Equal")
            counts.append(test.operands[0] if test and number(g, test.operands[1]) == 0 else condition)
        if editor.producer(g, name, "Mul"):  # This guard gives NaN for a count of 0.
            name, factor = self._match_node(name, "Mul")
            ratio = editor.producer(g, factor, "Div")
            if ratio is None:
                raise NoMatch
            counts += ratio.operands
        is_sum = editor.producer(g, name, "Div") is not None
        if is_sum:
            name, count = self._match_node(name, "Div")
            counts.append(count)
        x = self._match_reduction(name, "ReduceSum" if is_sum else "ReduceMean")
        self._match_node(name)  # The reduction belongs to the match.
        if not all(self._is_count(count, x) for count in counts):
            raise NoMatch
        return x

    def _match_reduction(self, name: str, kind: str) -> str:
        """Matches `name` as a `kind` reduction with keepdims, and returns its operand. All must share their axes."""
        # tf2onnx writes a mean over the spatial axes as a GlobalAveragePool.
        if kind == "ReduceMean" and (node := editor.producer(self._g, name, "GlobalAveragePool")):
            axes = list(range(2, self._g.get_rank(name) or 0))
        elif (node := editor.producer(self._g, name, kind)) and self._has_fitting_axes(node):
            axes = constant_axes(self._g, node)
        else:
            raise NoMatch
        self.axes = self.axes or axes
        if not axes or self.axes != axes:
            raise NoMatch
        return node.operands[0]

    def _has_fitting_axes(self, reduction: Node) -> bool:
        """Whether the result lines up with what reads it. A statistic that is repeated for a group keeps no axes."""
        keeps_axes = bool(reduction.settings.get("keepdims", 1))
        return not keeps_axes if self.groups else keeps_axes or self._g.get_rank(reduction.results[0]) == 0

    def _is_count(self, name: str, x: str) -> bool:
        """Whether `name` is the number of elements in each mean of `x`."""
        g, shape = self._g, editor.fact(self._g, x).shape or ()
        count = editor.symbols(g).product(shape[axis] for axis in self.axes)
        if cast := editor.producer(g, name, "Cast"):
            return editor.fact(g, cast.operands[0]).symbolic == (count,)
        if (known := number(g, name)) is not None:
            return known == count
        ones = self._match_reduction(name, "ReduceSum")
        fill = uniform_value(g, ones)
        return g.get_shape(ones) == shape and fill is not None and number(g, fill) == 1
