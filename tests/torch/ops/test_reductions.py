import pytest
import torch
import torch.nn.functional as F

from tests.torch.oracle import check, rand, spoiled, whole

FEEDS = rand(3, 4, 5), spoiled(rand(2, 6, 3)), rand(1, 1, 1), rand(0, 2, 3)
ONE_AXIS = (
    "sum mean prod amax amin max min argmax argmin any all var std logsumexp nansum nanmean count_nonzero"
    " cumsum cumprod cummax cummin logcumsumexp softmax log_softmax"
)


@pytest.mark.parametrize("name", ONE_AXIS.split())
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_along_an_axis(name):
    check(lambda x: [getattr(torch, name)(x, dim) for dim in (1, -1)], *FEEDS)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "any", "all", "var", "norm"])
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_over_all_axes_even_of_nothing(name):
    check(lambda x: getattr(torch, name)(x), *FEEDS)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_several_axes_and_dtypes():
    def function(x):
        norms = [torch.linalg.vector_norm(x, order, (0, -1), True) for order in (0, 1, 3, -1, torch.inf)]
        return (
            *norms,
            x.sum((0, -1), True, dtype=torch.float64),
            (x > 0).sum(1),
            (x > 0).cumsum(-1),
            x.var((0, 2), correction=0),
            x.argmax(),
        )

    check(function, *FEEDS[:3])


def test_integers_stay_exact():
    large = torch.tensor([[2**60 + 1, 3, -5], [1, 2**55 + 1, 9]])
    check(
        lambda x: [x.sum(1), x.prod(0), x.amax(0), x.min(1), x.cumsum(1), x.to(torch.uint8).sum(), x.sort(stable=True)],
        whole(4, 5),
        large,
    )


def test_the_variance_of_values_far_from_zero():
    check(lambda x: [x.var(-1), x.std()], rand(3, 50) + 1000, rtol=1e-3)


def test_orders():
    def function(x):
        picks = x.topk(1, 1), x.topk(x.shape[1], 1, largest=False), x.kthvalue(1, 1), x.median(1), x.nanmedian(-1)
        return *picks, x.sort(dim=1, descending=True, stable=True), x.argsort(), x.double().sort(1), x.median()

    check(function, *FEEDS[:3])


def test_a_stable_sort_keeps_ties_in_order():
    check(
        lambda x: [x.sort(stable=True, descending=down) for down in (False, True)],
        whole(3, 40, low=0, high=3),
        whole(2, 70, low=0, high=2),
    )


def test_searches_and_distinct_values():
    def function(x):
        edges = torch.tensor([-3, 0, 0, 4])
        found = (
            torch.bucketize(x, edges),
            torch.searchsorted(edges, x, right=True),
            torch.isin(x, edges),
            x.abs().flatten().bincount(),
        )
        return (
            *found,
            x.unique(return_inverse=True, return_counts=True),
            x.sign().unique_consecutive(return_counts=True),
        )

    check(function, whole(3, 4), whole(5, 7), whole(1, 1))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"include_last_offset": True}, {"padding_idx": -8}])
def test_embedding_bags(mode, options):
    def function(ids, offsets, factors):
        weights = factors if mode == "sum" else None
        return F.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=weights, **options)

    table = rand(10, 4)
    feeds = [([1, 2, 4, 5, 4, 2], [0, 2, 6]), ([2, 2, 9, 0, 3], [0, 0, 2, 2, 5]), ([], [0, 0])]
    check(
        function,
        *((torch.tensor(ids, dtype=torch.int64), torch.tensor(offsets), rand(len(ids))) for ids, offsets in feeds),
    )


def test_bags_verify_on_made_up_offsets():
    feeds = (whole(6, low=0), torch.tensor([0, 2, 3])), (whole(4, low=0), torch.tensor([0, 4]))
    report = check(torch.nn.EmbeddingBag(10, 3, mode="max"), *feeds).verify()
    assert report.ok and min(map(len, report.sizes.values())) > 1


def test_a_bag_for_each_row():
    check(torch.nn.EmbeddingBag(10, 3), whole(2, 3, low=0), whole(5, 1, low=0))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_fourier_transforms_cut_or_pad_at_any_size(name):
    one, several = getattr(torch.fft, name), getattr(torch.fft, f"{name}n")
    check(
        lambda x: [one(x), one(x, 5, 0, "ortho"), several(x, (4, 6), norm="forward")], rand(9, 8), rand(3, 5), atol=1e-5
    )


def test_a_spectrogram_and_its_inverse():
    def function(x):
        spectrum = torch.stft(x, 16, 4, 12, window, return_complex=True)
        return spectrum, spectrum[:, 0].angle(), torch.istft(spectrum, 16, 4, 12, window)

    window = torch.hann_window(12)
    check(function, rand(2, 64), rand(1, 101), atol=1e-5)


def test_linear_algebra():
    def function(x, y):
        square = x @ x.mT + torch.eye(x.shape[-1])
        linalg = torch.linalg
        return (
            linalg.inv(square),
            linalg.solve(square, y),
            linalg.cholesky(square),
            x.det(),
            linalg.svdvals(y),
            linalg.eigvalsh(square),
            linalg.lu(y),
            linalg.qr(y),
        )

    check(function, (rand(2, 3, 3), rand(2, 3, 4)), (rand(1, 6, 6), rand(1, 6, 2)), rtol=1e-4, atol=1e-5)
