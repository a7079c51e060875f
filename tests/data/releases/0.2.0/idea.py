import numpy as np


def fit(x, info):
    return {"mean": x.mean(axis=1, keepdims=True)}


def quantize(x, info):
    mean, step = info.tables["mean"], info.options["step"]
    return mean + np.rint((x - mean) / step).clip(-8, 7) * step, 4


def score(keys, info):
    return np.linalg.norm(info.values, axis=-1)
