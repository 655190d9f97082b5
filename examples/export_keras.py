"""Trains a small image classifier, exports it to ONNX and checks the file: `python export_keras.py [OUTPUT]`."""

import sys

import keras
import numpy as np
import onnxruntime
from keras import layers

import yobx


def stripes(count: int, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images whose stripes run across (label 0) or down (label 1)."""
    labels = rng.integers(0, 2, count)
    across = np.broadcast_to(rng.normal(size=(count, size, 1)), (count, size, size))
    images = np.where(labels[:, None, None], across.transpose(0, 2, 1), across) + rng.normal(0, 0.3, across.shape)
    return images[..., None].astype(np.float32), labels


def main(path: str) -> None:
    rng = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((None, None, 1), name="image"),
            layers.Conv2D(8, 3, padding="same", activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(2, activation="softmax", name="probabilities"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(*stripes(512, 12, rng), epochs=4, verbose=0)

    converted = yobx.to_onnx(model)
    report = converted.verify()
    print(report)
    if not report.ok:
        sys.exit(1)
    converted.save(path)

    images, labels = stripes(200, 21, rng)
    (probabilities,) = onnxruntime.InferenceSession(path).run(["probabilities"], {"image": images})
    print(f"Wrote {path}. It gets {np.mean(probabilities.argmax(1) == labels):.0%} of new, larger images right.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "stripes.onnx")
