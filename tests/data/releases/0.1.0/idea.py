import numpy as np


def fit(x, info):
    return {"mean": x.mean(axis=1, keepdims=True)}


def quantize(x, info):
    mean, step = info.tables["mean"], info.options["step"]
    return mean + np.rint((x - mean) / step).clip(-8, 7) * step, 4
