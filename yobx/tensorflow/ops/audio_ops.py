"""The fused audio ops of speech-command models."""

from __future__ import annotations

import math

import numpy as np

from yobx.lowering import fourier
from yobx.lowering.terms import Term, arange, maximum, where
from yobx.tensorflow.ops.common import Op, formula


@formula("AudioSpectrogram")
def convert_spectrogram(op: Op, samples: Term) -> Term:
    width, stride = op.get_attr("window_size"), op.get_attr("stride")
    length = 1 << (width - 1).bit_length()  # The FFT's length is the next power of two.
    starts = arange(maximum(samples.size(0) - width + stride, 0) / stride) * stride
    frames = samples.T.float64().take(starts[:, None] + np.arange(width), 1) * np.hanning(width + 1)[:-1]
    spectrum = fourier.transform(frames.pad(2, 0, length - width)[..., None], 2)[:, :, : length // 2 + 1]
    power = (spectrum * spectrum).sum(-1)
    return power if op.get_attr("magnitude_squared") else power.sqrt()


@formula("Mfcc")
def convert_mfcc(op: Op, power: Term, sample_rate: Term) -> Term:
    low, high = op.get_attr("lower_frequency_limit"), op.get_attr("upper_frequency_limit")
    channels, count = op.get_attr("filterbank_channel_count"), op.get_attr("dct_coefficient_count")
    edges = np.linspace(1127 * math.log1p(low / 700), 1127 * math.log1p(high / 700), channels + 2)  # In mels.
    bins = arange(power.size(-1)).float64()[:, None]
    spacing = sample_rate.float64() / 2 / (power.size(-1) - 1).float64()
    triangles = maximum(1 - abs(1127 * (1 + bins * spacing / 700).log() - edges[1:-1]) / (edges[1] - edges[0]), 0)
    is_used = (bins >= (1.5 + low / spacing).floor()) & (bins <= high / spacing)
    energies = maximum(power.float64().sqrt() @ where(is_used, triangles, 0), 1e-12).log()
    cosines = np.cos(np.outer(np.arange(channels) + 0.5, np.arange(count)) * math.pi / channels)
    return energies @ (cosines * math.sqrt(2 / channels))
