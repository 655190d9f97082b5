"""Converts samples of PyTorch's own operator database, and sorts each into right, wrong or refused."""

import itertools
import random

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import yobx
from tests.support import run
from tests.torch.oracle import as_numpy

#: Their results hold uninitialised memory, so only dtype and shape can be compared.
UNINITIALISED = ("empty", "new_empty", "resize_")


def entries(dtype=torch.float32):
    from torch.testing._internal.common_methods_invocations import op_db

    return {
        ".".join(filter(None, (i.name, i.variant_test_name))): i for i in op_db if dtype in i.supported_dtypes("cpu")
    }


class Call(torch.nn.Module):
    """One sample, with its tensors as the inputs."""

    def __init__(self, info, sample):
        super().__init__()
        self.op = info.op
        self.leaves, self.spec = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.examples = tuple(x.detach() for x in self.leaves if torch.is_tensor(x))
        self.leaves = [Ellipsis if torch.is_tensor(x) else (x,) for x in self.leaves]
        self.eval()

    def forward(self, *inputs):
        given = iter(inputs)
        args, kwargs = tree_unflatten([next(given) if x is Ellipsis else x[0] for x in self.leaves], self.spec)
        return self.op(*args, **kwargs)


def samples(info, count, dtype=torch.float32):
    """Spread evenly over all that the entry has."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    # `sample_inputs` would walk the Python stack for each sample, which takes longer than converting.
    found = list(itertools.islice(info.sample_inputs_func(info, "cpu", dtype, False), 2000 if count > 1 else 1))
    return (
        [found[i] for i in sorted({round(k * (len(found) - 1) / max(count - 1, 1)) for k in range(count)})]
        if found
        else []
    )


def assert_close(got, want):
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    scale = float(np.abs(want[np.isfinite(want)]).max(initial=1))
    rtol = 1e-3 if want.dtype == np.float16 else 1e-4
    np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol / 10 * min(scale, 100))


def judge(name, module):
    """Right, wrong, refused, or skipped where PyTorch itself cannot run or export it; with a reason."""
    examples = module.examples
    try:
        results = [y for y in tree_leaves(module(*(x.clone() for x in examples))) if y is not None]
    except Exception as error:
        return "skipped", repr(error)
    try:
        converted = yobx.to_onnx(module, examples)
    except yobx.UnsupportedOpsError as error:
        return "refused", "; ".join(f"{r.op_type}: {r.reason}" for r in error.refusals)
    except yobx.ConversionError as error:
        return "skipped" if "torch.export cannot trace" in str(error) else "refused", str(error)
    try:
        if any(getattr(y, "dtype", None) == torch.bfloat16 for y in results):  # NumPy cannot carry it out of a session.
            return "right" if converted.verify().ok else "wrong", ""
        got, want = run(converted.proto, *map(as_numpy, examples)), [*map(as_numpy, results)]
        is_open = name.startswith(UNINITIALISED) or any("is random" in warning for warning in converted.warnings)
        assert len(got) == len(want), "the number of outputs differs"
        for a, b in zip(got, want, strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape), f"{a.dtype}{a.shape}, expected {b.dtype}{b.shape}"
            if not is_open:
                assert_close(a, b)
    except Exception as error:
        return "wrong", " ".join(str(error).split())
    return "right", ""
