"""A second implementation of the builder protocol. It imports nothing of yobx, folds nothing and has no symbols."""

import contextlib
import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


def _element_type(dtype):
    return dtype if isinstance(dtype, int) else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class MinimalBuilder:
    opset = 20

    def __init__(self, outer=None):
        self.nodes, self.inputs, self.outputs = [], [], []
        for table in ("dtypes", "shapes", "arrays", "makers", "folded"):
            setattr(self, table, getattr(outer, table) if outer else {})
        self.marks = outer.marks if outer else [0]
        self.counter = outer.counter if outer else itertools.count()
        self.op = _Ops(self)

    def unique_name(self, prefix):
        return f"{prefix}#{next(self.counter)}"

    def make_tensor_input(self, name, dtype, shape):
        self.annotate(name, dtype=helper.tensor_dtype_to_np_dtype(_element_type(dtype)), shape=shape)
        self.inputs.append(self._info(name))
        return name

    def make_tensor_output(self, value, *, name=None):
        name = self.make_node("Identity", [value], [name or self.unique_name("out")])
        self.outputs.append(self._info(name))
        return name

    def make_initializer(self, name, value):
        self.arrays[name] = value = np.asarray(value)
        self.annotate(name, dtype=value.dtype, shape=value.shape)
        return name

    def constant(self, value, dtype=None):
        if dtype is None and not hasattr(value, "dtype"):
            dtype = np.float32 if isinstance(value, float) else bool if isinstance(value, bool) else np.int64
        return self.make_initializer(self.unique_name("c"), np.asarray(value, dtype))

    def make_node(self, op_type, inputs, outputs=None, *, domain="", name=None, **attributes):
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        if op_type in ("If", "Loop"):
            return self._control_flow(op_type, inputs, outputs, attributes)
        schema = onnx.defs.get_schema(op_type, 3 if domain else self.opset, domain)
        variables = [schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(inputs))]
        bound = {v: self.dtypes[x] for v, x in zip(variables, inputs, strict=True) if isinstance(x, str)}
        bound["tensor(int64)"] = np.dtype(np.int64)
        pairs = zip(variables, inputs, strict=True)
        inputs = [x if isinstance(x, str) else "" if x is None else self.constant(x, bound.get(v)) for v, x in pairs]
        bound = {v: self.dtypes[x] for v, x in zip(variables, inputs, strict=True) if x} | bound
        if not isinstance(outputs, list):
            outputs = [self.unique_name(op_type) for _ in range(outputs or 1)]
        settings = {key: self._attribute(key, value) for key, value in attributes.items() if value is not None}
        node = helper.make_node(op_type, inputs, outputs, doc_string=str(self.marks[-1]), domain=domain, **settings)
        self.nodes.append(node)
        shapes = self._infer_shapes(schema, node)
        for index, output in enumerate(outputs):
            formal = schema.outputs[min(index, len(schema.outputs) - 1)]
            fixed = np.dtype({("tensor(bool)",): bool, ("tensor(string)",): object}.get(tuple(formal.types), np.int64))
            dtype = helper.tensor_dtype_to_np_dtype(settings["to"]) if op_type == "Cast" else None
            self.annotate(output, dtype=dtype or bound.get(formal.type_str, fixed), shape=shapes.get(output))
            self.makers[output] = node
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _control_flow(self, op_type, inputs, outputs, bodies):
        graphs = {key: helper.make_graph(body.nodes, key, body.inputs, body.outputs) for key, body in bodies.items()}
        self.nodes.append(helper.make_node(op_type, [x or "" for x in inputs], outputs, **graphs))
        results = [[info.name for info in body.outputs] for body in bodies.values()]
        pairs = zip(*results, strict=True) if op_type == "If" else itertools.zip_longest(results[0][1:], inputs[2:])
        for output, (one, other) in zip(outputs, pairs, strict=True):
            shape, second = self.shapes[one], self.shapes.get(other)
            if other is None:
                shape = [None] * (1 + len(shape))
            elif shape is None or second is None or len(shape) != len(second):
                shape = None
            else:
                shape = [a if a == b else None for a, b in zip(shape, second, strict=True)]
            self.annotate(output, dtype=self.dtypes[one], shape=shape)
        return tuple(outputs)

    def get_type(self, value):
        return self.dtypes[value]

    def get_rank(self, value):
        return None if self.shapes[value] is None else len(self.shapes[value])

    def get_shape(self, value):
        return self.shapes[value]

    def get_constant(self, value):
        if value not in self.folded:
            self.folded[value] = self._evaluate(value)
        return self.folded[value]

    def _evaluate(self, value):
        node = self.makers.get(value)
        if node is None or node.domain or node.op_type.startswith(("Random", "String", "Regex")):
            return self.arrays.get(value)
        if node.op_type == "Shape" and None not in (self.shapes[node.input[0]] or ()):
            return None if self.shapes[node.input[0]] is None else np.array(self.shapes[node.input[0]], np.int64)
        feed = {}
        for name in filter(None, node.input):
            feed[name] = self.get_constant(name)
            if feed[name] is None:
                return None
        evaluator = ReferenceEvaluator(node, opsets={"": self.opset})
        return np.asarray(evaluator.run([value], feed)[0], self.dtypes[value])

    def annotate(self, value, *, dtype=None, shape=None):
        self.dtypes.setdefault(value, dtype)
        known = self.shapes.get(value)
        if shape is not None:
            sizes = [size if isinstance(size, int) else None for size in shape]
            known = tuple(b if a is None else a for a, b in zip(known or sizes, sizes, strict=True))
        self.shapes[value] = known

    def make_subgraph(self):
        return MinimalBuilder(self)

    def originating_from(self, origin):
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def marking(self, marks):
        """A node's doc_string holds its marks, as a number."""
        self.marks.append(marks.value)
        yield
        self.marks.pop()

    def probe(self, value, point):
        pass

    def warn(self, message):
        pass

    def to_onnx(self):
        graph = helper.make_graph(self.nodes, "main", self.inputs, self.outputs)
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in self.arrays.items())
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 3)],
            ir_version=9,
        )

    def _info(self, name):
        return helper.make_tensor_value_info(name, _element_type(self.dtypes[name]), self.shapes[name])

    def _attribute(self, key, value):
        if key == "keys_strings":
            return value
        return _element_type(value) if key == "to" else value if isinstance(value, str) else np.asarray(value).tolist()

    def _infer_shapes(self, schema, node):
        names = list(filter(None, node.input))
        constants = {n: self.get_constant(n) for n in names if self.dtypes[n] == np.int64 and self.get_rank(n) == 1}
        constants = {n: numpy_helper.from_array(array) for n, array in constants.items() if array is not None}
        try:
            types = {name: self._info(name).type for name in names}
            types = onnx.shape_inference.infer_node_outputs(schema, node, types, constants)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return {}
        return {
            name: [d.dim_value if d.HasField("dim_value") else None for d in proto.tensor_type.shape.dim]
            for name, proto in types.items()
            if proto.tensor_type.HasField("shape")
        }


class _Ops:
    def __init__(self, builder):
        self._builder = builder

    def __getattr__(self, op_type):
        return lambda *inputs, **options: self._builder.make_node(op_type, list(inputs), **options)
