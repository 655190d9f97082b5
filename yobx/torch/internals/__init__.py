"""Every use of PyTorch's private API. `tests/torch/test_internals.py` fails if PyTorch changes one.

    operators        the types of ops, their schemas and their decompositions
    tensors          fake tensors, and the memory behind real ones
    pytree           nested containers of tensors
    modules          the wrapper of `torch.compile`, and the fused kernels of the transformer modules
    dispatch         the kernels and settings that tracing uses
    symbolic         symbolic sizes, their ranges and their guards
    serialization    the records of a .pt2 file

Import the module that you need. `symbolic` and `serialization` load SymPy, which is slow. The others load nothing
beyond `import torch`, so they may be used before yobx knows that a source is PyTorch's.
"""
