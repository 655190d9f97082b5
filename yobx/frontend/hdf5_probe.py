"""A script that prints, as JSON, whether an HDF5 file holds a Keras model or weights, and which Keras wrote it.

It runs in a process of its own, since a damaged file can hang or crash libhdf5.
"""

import json
import os
import sys

import h5py


def _read_attributes(name: str, item: h5py.HLObject) -> None:
    """Reads the attributes to expose any damage. It must return None, since any other result ends h5py's visit."""
    dict(item.attrs)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as stream, h5py.File(stream) as file:
        attributes = dict(file.attrs)
        file.visititems(_read_attributes)
        names = {*attributes, *file}
    contents = {
        "has_model": "model_config" in attributes,
        "has_weights": not names.isdisjoint(("layer_names", "layer_names0", "model_weights", "vars", "layers")),
        "keras_version": os.fsdecode(attributes.get("keras_version", "")),
    }
    print(json.dumps(contents))
