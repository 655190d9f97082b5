"""Works out at which input sizes a traced graph computes what its source does.

A trace follows one path through Python code, such as `if x.shape[0] == 1`, and PyTorch records the condition. If the
condition is in the user's code, yobx traces the module again at sizes that break it, and both traces must give the
same ONNX graph.

Most conditions come from inside PyTorch's own ops, where they choose a layout in memory or reject an input. The graph
holds such an op as one node, so it is enough to run the graph beside the source at sizes that break the condition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram

from yobx._errors import ConversionError
from yobx._text import printable
from yobx.torch.tracing.arguments import Sizes
from yobx.torch.tracing.size_conditions import Condition
from yobx.torch.tracing.size_sums import with_sums
from yobx.torch.valid_sizes.paths import Path
from yobx.torch.valid_sizes.size_refusal import SizeRefusal
from yobx.torch.valid_sizes.trials import Outcome, Trials

#: How many sizes on one side of a condition the source may reject before the search gives up.
_MOST_REJECTIONS = 16
#: The same limit for a condition inside one of PyTorch's ops.
_MOST_REJECTIONS_IN_OPS = 3
_MOST_TRACES = 16
_ADVICE = "Branch with torch.cond, or rule such sizes out in dynamic_shapes."


class _Region(NamedTuple):
    """A set of input sizes at which the module takes one and the same path."""

    #: The sizes at which the path was traced.
    sizes: Sizes
    conditions: list[Condition]

    @property
    def claim(self) -> Any:
        return sympy.And(*(condition.claim for condition in self.conditions))


def valid_sizes(path: Path, trials: Trials, is_same_graph: Callable[[ExportedProgram], bool]) -> Any:
    """Returns the condition on sizes that the ONNX graph must check for the sake of one path, or `sympy.true`.

    It raises `ConversionError` if the source takes another path at a size that the source accepts and that the user has
    not ruled out. `is_same_graph` tells whether another trace converts to the same nodes as the path's own.
    """
    return sympy.And(_Search(path, trials, is_same_graph).run(), *map(sympy.Not, path.dead_ends))


class _Search:
    """The state of one call of `valid_sizes`."""

    def __init__(self, path: Path, trials: Trials, is_same_graph: Callable[[ExportedProgram], bool]) -> None:
        program = path.program
        self._program, self._space = program, program.space
        #: The sizes at which a `squeeze` leads to another path. They are no concern of this search.
        self._elsewhere = ~path.region
        self._trials = trials
        self._is_same_graph = is_same_graph
        self._is_module = isinstance(program.source, torch.nn.Module)
        #: The conditions that the ONNX graph must check, whichever path the module takes.
        self._required = [program.accepted_sizes, self._space.claim_of(self._space.named_sums)]
        checked = {p.axis: symbol for symbol, p in self._space.input_axes.items() if p.axis.is_checked}
        self._required += [symbol >= axis.low for axis, symbol in checked.items()]

    def run(self) -> Any:
        if self._is_module:
            self._check_example()
        if not self._space.input_axes:
            return sympy.true
        self._check_needed_sums()
        unsettled = [c for c in self._conditions() if self._needs_a_trace(c) or not self._settle_by_trial(c)]
        if self._is_module:
            self._check_empty_inputs()
            covered = self._explore(_Region(self._space.example, unsettled))
        else:
            covered = _Region(self._space.example, unsettled).claim
        covered |= self._elsewhere
        required = sympy.And(*self._required) | self._elsewhere
        return required & (sympy.true if self._space.always_holds(covered) else covered)

    def _needs_a_trace(self, condition: Condition) -> bool:
        """Whether no trial can settle the condition. A trace with a fixed size may run at others, and not convert."""
        return _fixes_a_size(condition) or bool(condition.line and self._is_module)

    def _conditions(self) -> Iterator[Condition]:
        yield from self._space.conditions_of(self._program.exported)
        # The user's own export assumed that no dynamic size is 1. The decompositions rely on that, and record nothing.
        if not self._is_module and self._trials.has_decompositions:
            yield from (Condition(sympy.Ne(symbol, 1)) for symbol in self._space.input_axes)

    def _check_example(self) -> None:
        if self._trials.outcome(self._space.example) is Outcome.DIFFERS:
            raise ConversionError(
                "on the example, the graph that torch.export traced gives other results than the module. The module"
                " may take another path while it is exported (torch.compiler.is_exporting), or use a value that"
                " changes between calls, such as a random number from Python or NumPy. Make both calls do the same."
            )

    def _check_needed_sums(self) -> None:
        """Requires a sum of sizes, if the source takes other sizes by broadcasting a 1 and the graph then differs."""
        for total, terms in self._space.needed_sums.items():
            start = with_sums({total: terms}, self._space.example | dict.fromkeys(terms.factors, 2))
            ones = [start | {variable: 1} for variable in (total, *terms.factors)]
            totals = [start | {total: terms.value(sizes)} for sizes in ones]
            if any(self._trials.outcome(sizes) is Outcome.DIFFERS for sizes in ones + totals[1:]):
                self._required.append(self._space.claim_of({total: terms}))

    def _check_empty_inputs(self) -> None:
        """Tries each dynamic axis at size 0, since PyTorch keeps no record of a test for emptiness."""
        by_variable = {place.axis.variable: (symbol, place) for symbol, place in self._space.input_axes.items()}
        for symbol, place in by_variable.values():
            sizes = with_sums(self._space.sums, self._space.example | {place.axis.variable: 0}, [place.axis.variable])
            is_on_path = min(place.size(sizes), *sizes.values()) >= 0 and self._meets_requirements(sizes)
            if is_on_path and self._trials.outcome(sizes) is Outcome.DIFFERS:
                condition = Condition(symbol > place.size(sizes))
                trace = self._trace(sizes, condition)
                if trace is None or not self._is_same_graph(trace):  # Otherwise the test lies inside an op.
                    self._refuse_if_declared(condition, sizes)
                self._required.append(condition.claim)

    def _settle_by_trial(self, condition: Condition) -> bool:
        """Runs the graph and the source at the nearest accepted sizes that break the condition, on either side.

        It returns False if the trials cannot tell whether the condition matters.
        """
        for direction in (-1, 1):
            rejections = 0
            for sizes in self._space.candidates(condition, self._space.example, direction):
                if self._space.holds(condition.claim, sizes) or not self._meets_requirements(sizes):
                    continue
                outcome = self._trials.outcome(sizes)
                if outcome is Outcome.UNSETTLED and not (rejections and self._trials.is_too_large(sizes)):
                    return False
                needed_sums = self._space.claim_of(self._space.needed_sums)
                if outcome is Outcome.DIFFERS and not self._space.holds(needed_sums, sizes):
                    self._required.append(needed_sums)  # The source took these sizes only by broadcasting.
                elif outcome is Outcome.DIFFERS:
                    self._refuse_if_declared(condition, sizes)
                    self._required.append(condition.claim)
                rejections += 1
                if outcome is not Outcome.REJECTED or rejections == _MOST_REJECTIONS_IN_OPS:
                    break
        return True

    def _meets_requirements(self, sizes: Sizes) -> bool:
        return all(self._space.holds(claim, sizes) for claim in (*self._required, ~self._elsewhere))

    def _explore(self, first: _Region) -> Any:
        """Traces the module beyond each condition. Returns the condition under which it gives the first graph."""
        regions = [first]
        for region in regions:
            for condition in region.conditions:
                for direction in (-1, 1):
                    self._trace_beyond(condition, region.sizes, direction, regions)
        return sympy.Or(*(region.claim for region in regions))

    def _trace_beyond(self, condition: Condition, start: Sizes, direction: int, regions: list[_Region]) -> None:
        """Traces the module at sizes that break the condition, below `start` (`direction` -1) or above it (1).

        Each trace that gives the same graph adds to `regions`. The first that gives another graph ends the search.
        """
        rejections = 0
        known = [self._elsewhere, ~self._space.claim_of(self._space.named_sums), *(region.claim for region in regions)]
        for sizes in self._space.candidates(condition, start, direction):
            if any(self._space.holds(claim, sizes) for claim in (condition.claim, *known)):
                continue
            trace = None if self._trials.is_rejected(sizes) else self._trace(sizes, condition)
            if trace is None:
                rejections += 1
            elif len(regions) < _MOST_TRACES and self._is_same_graph(trace):
                conditions = [c for c in self._space.conditions_of(trace) if c.line or _fixes_a_size(c)]
                regions.append(_Region(sizes, conditions))
                known.append(regions[-1].claim)
            else:
                self._refuse_if_declared(condition, sizes)
                return
            if rejections == _MOST_REJECTIONS:
                break

    def _trace(self, sizes: Sizes, condition: Condition) -> ExportedProgram | None:
        """Traces the module at these sizes, or returns None if that fails.

        At sizes that are too large to run, a failure means that the source rejects them. At any other size it counts
        as another path.
        """
        with suppress(ConversionError, RuntimeError):
            # Where a size is known to be 1, the builder sees that a mask or a broadcast does nothing.
            return self._program.trace(sizes, min_dynamic_size=2)
        if not self._trials.is_too_large(sizes):
            self._refuse_if_declared(condition, sizes)
        return None

    def _refuse_if_declared(self, condition: Condition, sizes: Sizes) -> None:
        """Reports that the model takes another path at these sizes, unless they are outside the user's bounds."""
        if self._space.is_declared(sizes):
            line = f" ({printable(condition.line)})" if condition.line else ""
            raise SizeRefusal(
                f"torch.export followed the model where {self._space.text(condition.claim)}{line}, and at"
                f" {self._space.sizes_text(sizes)} the model does something else. {_ADVICE}",
                self._space,
                condition.claim,
            )


def _fixes_a_size(condition: Condition) -> bool:
    """Whether the condition has the form `size == number`."""
    claim = condition.claim
    return isinstance(claim, sympy.Eq) and claim.lhs.is_Symbol and bool(claim.rhs.is_number)
