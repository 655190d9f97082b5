"""Builds files with several subgraphs, and with variables."""

from tests.tflite.support import constant, file_of, options, tensor
from yobx.tflite.graph import Graph, Op


class Recorder:
    """Builds a graph one op at a time."""

    def __init__(self, *inputs):
        self.inputs, self.ops = list(inputs), []

    def __call__(self, op_type, *operands, table=None, type=None, shape=()):
        result = tensor(shape, type or operands[0].type)
        self.ops.append(Op(op_type, list(operands), [result], table))
        return result

    def handle(self, name="total"):
        return self("VAR_HANDLE", table=options("VarHandle", container="", sharedName=name), type="RESOURCE")

    def read(self, handle, shape=(2,)):
        return self("READ_VARIABLE", handle, type="FLOAT32", shape=shape)

    def assign(self, handle, value):
        self.ops.append(Op("ASSIGN_VARIABLE", [handle, value], []))

    def call(self, op_type, operands, results, table):
        self.ops.append(Op(op_type, list(operands), results := like(*results), table))
        return results

    def graph(self, *outputs):
        return Graph(self.inputs, list(outputs), self.ops)

    def file(self, outputs, *subgraphs):
        return file_of(self.inputs, outputs, self.ops, subgraphs)


def like(*tensors):
    return [tensor(x.declared_shape, x.type) for x in tensors]


def setup_for(g, index, initial=(1.0, 2.0)):
    """Adds a CALL_ONCE, and returns its subgraph, which computes the first value of the variable "total"."""
    g.ops.append(Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=index)))
    setup = Recorder()
    setup.assign(setup.handle(), setup("NEG", constant(initial), shape=(len(initial),)))
    return setup.graph()
