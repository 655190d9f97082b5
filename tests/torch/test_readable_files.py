"""A converted file names its weights and nodes after the module, and holds nothing of the machine."""

import torch
from torch import nn

import yobx
from tests.support import ROOT, all_nodes


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.ModuleDict({"conv": nn.Conv1d(2, 3, 1, bias=False), "norm": nn.BatchNorm1d(3)})
        self.rnn, self.head = nn.LSTM(4, 2), nn.Linear(2, 5)

    def forward(self, x):
        return self.head(self.rnn(self.block["norm"](self.block["conv"](x)))[0])


def test_weights_and_fused_nodes_are_named_after_their_modules():
    proto = yobx.to_onnx(Net().eval(), (torch.ones(2, 2, 4),)).proto
    nodes = {node.op_type: node for node in proto.graph.node}
    assert (nodes["Conv"].name, *nodes["Conv"].input[1:]) == (
        "block.conv/conv1d",
        "block.conv.weight",
        "block.conv.bias",
    )
    assert nodes["LSTM"].input[1:4] == ["rnn.weight_ih_l0", "rnn.weight_hh_l0", "rnn.bias_ih_l0"]
    assert (nodes["MatMul"].name, nodes["MatMul"].input[1]) == ("head/linear", "head.weight")
    assert len({node.name for node in all_nodes(proto.graph)}) == len(list(all_nodes(proto.graph)))
    assert not any(trace.encode() in proto.SerializeToString() for trace in (str(ROOT), ".py", "site-packages"))
