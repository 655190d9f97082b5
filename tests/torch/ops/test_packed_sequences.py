import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence, pad_packed_sequence

import yobx
from tests.support import fails, op_counts
from tests.torch.oracle import Module, check, rand, spoiled, whole

LENGTHS = (5, [3, 5]), (7, [6, 1, 4, 4]), (1, [1])


def batches(batch_first=True, is_sorted=False):
    for steps, lengths in LENGTHS:
        x = rand(len(lengths), steps, 3)
        yield (
            x if batch_first else x.transpose(0, 1).contiguous(),
            torch.tensor(sorted(lengths)[::-1] if is_sorted else lengths),
        )


def around(layer, batch_first=True, is_sorted=False, is_whole=False, value=0.0):
    def forward(self, x, lengths, *states):
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first, enforce_sorted=is_sorted)
        y, finals = self.layer(packed, states if len(states) == 2 else next(iter(states), None))
        return pad_packed_sequence(y, batch_first, value, x.shape[int(batch_first)] if is_whole else None), finals

    return Module(forward, layer=layer)


def assert_verified(converted):
    report = converted.verify()
    assert report.ok and all(len(sizes) > 2 for sizes in report.sizes.values()), report


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.LSTM(3, 4, 2, bidirectional=True), {"is_whole": True}),
        (nn.GRU(3, 4, bias=False), {"batch_first": False, "is_sorted": True, "value": -7.0}),
        pytest.param(nn.RNN(3, 4, 2, nonlinearity="relu", bidirectional=True), {}, marks=pytest.mark.slow),
        pytest.param(nn.RNN(3, 4, batch_first=True), {"is_sorted": True, "is_whole": True}, marks=pytest.mark.slow),
        pytest.param(nn.LSTM(3, 4, 2, proj_size=2, bidirectional=True), {"value": 1.0}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_recurrent_layer_between_packing_and_padding(layer, options):
    feeds = batches(options.get("batch_first", True), options.get("is_sorted", False))
    converted = check(around(layer, **options), *feeds)
    assert_verified(converted)
    assert bool(layer.proj_size) == ("Loop" in op_counts(converted.proto))


@pytest.mark.parametrize("kind", [nn.LSTM, pytest.param(nn.GRU, marks=pytest.mark.slow)])
def test_initial_states_follow_their_sequences(kind):
    seeds = range(2 if kind is nn.LSTM else 1)
    feeds = [(x, lengths, *(rand(2, len(x), 4, seed=seed) for seed in seeds)) for x, lengths in batches()]
    check(around(kind(3, 4, bidirectional=True)), *feeds)


def test_nan_in_the_padding_stays_out_and_nan_in_a_sequence_stays_in():
    x, lengths = rand(3, 4, 3), torch.tensor([2, 4, 3])
    x[0, 2:] = x[1, 0, 1] = torch.nan
    check(around(nn.LSTM(3, 4, bidirectional=True)), (x, lengths))


def test_invalid_lengths_make_the_file_fail():
    def function(x, lengths):
        return pad_packed_sequence(pack_padded_sequence(x, lengths, True), True, total_length=6)

    proto = check(function, (spoiled(rand(2, 5)), torch.tensor([5, 2])), (rand(3, 7), torch.tensor([6, 6, 1]))).proto
    for steps, lengths in ((5, [2, 3]), (5, [3, 0]), (5, [6, 1]), (7, [7, 1])):
        assert fails(proto, rand(2, steps), torch.tensor(lengths))


def test_a_model_that_works_on_the_packed_data():
    def forward(self, ids):
        packed = pack_padded_sequence(ids, (ids != 0).sum(1).clamp(min=1), batch_first=True, enforce_sorted=False)
        y, last = self.layer(packed._replace(data=self.table(packed.data)))
        padded, _ = pad_packed_sequence(PackedSequence(y.data.relu(), *y[1:]), batch_first=True)
        return self.head(padded).max(1).values, last[-1], y

    module = Module(forward, table=nn.Embedding(9, 3), layer=nn.GRU(3, 4), head=nn.Linear(4, 2))
    feeds = [whole(*x.shape[:2], low=1, high=9) * (torch.arange(x.shape[1]) < n[:, None]) for x, n in batches()]
    assert_verified(check(module, *feeds))


@pytest.mark.parametrize(
    "given", [lambda n: n.tolist(), lambda n: n.cpu().numpy(), lambda n: n.numpy().tolist(), lambda n: n.data.int()]
)
def test_lengths_as_older_code_passes_them(given, capsys):
    check(lambda x, lengths: pack_padded_sequence(x, given(lengths), True, False).data, *batches())
    assert not capsys.readouterr().err


def test_lengths_as_a_list_of_tensors():
    check(lambda x, lengths: pack_padded_sequence(x, list(lengths.data), True, False).data, next(batches()))


def test_a_packed_input_is_refused():
    with pytest.raises(yobx.ConversionError, match="take a padded batch and its lengths"):
        yobx.to_onnx(nn.GRU(3, 4), (pack_sequence([rand(2, 3)]),))


@pytest.mark.slow
def test_lists_of_sequences_and_of_lengths():
    def forward(self, a, b):
        return self.layer(pack_sequence([a, b], enforce_sorted=False))[1], pack_padded_sequence(a[:, None], [2]).data

    check(Module(forward, layer=nn.GRU(3, 4)), (rand(2, 3), rand(4, 3)))
