"""Prints what kind of model an HDF5 file holds. It runs as a script, since damage can hang or crash libhdf5."""

import json
import os
import sys

import h5py

if __name__ == "__main__":
    with open(sys.argv[1], "rb") as stream, h5py.File(stream) as file:
        attributes = dict(file.attrs)
        file.visititems(lambda name, item: dict(item.attrs) and None)
    print(json.dumps(["model_config" in attributes, os.fsdecode(attributes.get("keras_version", ""))]))
