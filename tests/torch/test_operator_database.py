"""PyTorch's own samples for its operators. The default run takes one of each; the slow one takes many."""

from collections import Counter

import pytest
import torch

from tests.torch.operator_database import Call, entries, judge, samples

pytestmark = pytest.mark.filterwarnings("ignore")

#: All the entries that are refused on some sample.
REFUSED = {
    *("_segment_reduce.lengths", "_segment_reduce.offsets", "as_strided.partial_views", "broadcast_shapes", "geqrf"),
    *("hash_tensor", "histogramdd", "linalg.eig", "linalg.eigh", "linalg.eigvals", "linalg.ldl_factor"),
    *("linalg.ldl_factor_ex", "linalg.ldl_solve", "linalg.svd", "nn.functional.linear_cross_entropy.chunked"),
    *("nn.functional.linear_cross_entropy.chunked_none", "pca_lowrank", "sparse.mm.reduce", "sparse.sampled_addmm"),
    *("special.airy_ai", "svd", "svd_lowrank", "to_sparse", "unique_consecutive"),
}


@pytest.mark.parametrize(("step", "count"), [(5, 1), pytest.param(1, 25, marks=pytest.mark.slow)])
def test_none_is_wrong_and_few_are_refused(step, count, capsys):
    verdicts = {}
    for name, info in list(entries(torch.float32).items())[::step]:
        found = dict(judge(name, Call(info, sample)) for sample in samples(info, count))
        verdicts[name] = next(((v, found[v]) for v in ("wrong", "refused", "right") if v in found), ("skipped", ""))
    totals = Counter(verdict for verdict, _ in verdicts.values())
    with capsys.disabled():
        print(f"\nOperator database, up to {count} samples of each entry: {dict(totals)}")
    assert not {name: reason for name, (verdict, reason) in verdicts.items() if verdict == "wrong"}
    assert not {
        name: reason for name, (verdict, reason) in verdicts.items() if verdict == "refused" and name not in REFUSED
    }
    assert totals["right"] >= 0.95 * (totals["right"] + totals["refused"]) and totals["skipped"] < 20
