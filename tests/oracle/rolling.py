"""Runs an experiment whose arms evict with `every`, one token at a time, and prints TSV.

usage: rolling.py SPEC.toml
Attention reads only the Cache below, which deletes what it evicts. The cache of transformers
serves only to count positions and to carry the state of recurrent layers.
"""

import sys
import tomllib
from pathlib import Path

import codecs_np as C
import numpy as np
import torch
from evaluate import NONE, copies, load, quality, resolve, top

SIDES = ("keys", "values")
STATE = {"arm": None, "caches": {}}


def softmax(scores):
    p = np.exp(scores - scores.max(-1, keepdims=True))
    return p / p.sum(-1, keepdims=True)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def scores_of(rule, keys, queries):
    """Scores keys[head, token] as a whole context, whose last queries are `queries`."""
    heads, n, _ = keys.shape
    method, order = rule["method"], np.tile(np.arange(n, dtype=float), (heads, 1))
    if method == "streaming_llm":
        return np.where(order < rule.get("sinks", 4), 1e9 - order, order)
    if method == "knorm":
        return -np.linalg.norm(keys, axis=-1)
    if method == "keydiff":
        return -(unit(keys) * unit(keys).mean(1, keepdims=True)).sum(-1)
    window = {"tova": 1, "snapkv": rule.get("window", 64)}[method]
    logits = np.stack(queries[-window:], 2) @ keys[:, None].swapaxes(2, 3)
    p = softmax(np.where(np.tri(window, n, n - window, bool), logits, -np.inf))
    received, score = p.sum((1, 2))[:, :-window], 1e9 + order
    if method == "tova":
        score[:, :-window] = received.sum(0)
    else:
        pool = rule.get("pool", 5)
        padded = np.pad(received, ((0, 0), (pool // 2, pool // 2)))
        score[:, :-window] = sum(padded[:, i : i + n - window] for i in range(pool))
    return score


class Cache:
    """One layer's cache. Its arrays are [head, surviving token, ...]."""

    def __init__(self, arm, rule, window, heads, dim):
        self.arm, self.rule, self.window = arm, rule, window
        self.positions = np.zeros((heads, 0), int)
        self.stored = {side: np.zeros((heads, 0, dim), np.float32) for side in SIDES}
        self.waiting = {side: {} for side in SIDES}  # It holds the low copies of the recent tokens.
        self.queries = []  # It holds those since the last eviction.
        self.read = self.flags = 0
        self.sizes = []  # It holds the bits of the keys and of the values at each query.

    def retain(self, kept):
        heads, count = len(kept), kept[0].sum()
        self.positions = self.positions[kept].reshape(heads, count)
        self.stored = {s: x[kept].reshape(heads, count, -1) for s, x in self.stored.items()}

    def evict(self):
        rule = self.rule
        count = rule.get("tokens") or max(1, int(self.read * (1 - rule["ratio"])))
        self.retain(top(scores_of(rule, self.stored["keys"], self.queries), count))
        self.queries, self.flags = [], self.read

    def append(self, side, x):
        """Stores a token, demotes the one that leaves the window, and returns the side's bits."""
        keep, waiting = self.arm[side].get("keep", {}), self.waiting[side]
        sinks, leaving = keep.get("sinks", 0), self.read - keep.get("recent", 0)
        (low, low_bits), (high, high_bits) = copies(x, self.arm[side], C.Fitted(), None)
        self.stored[side] = np.concatenate([self.stored[side], high], 1)
        if self.read >= sinks:
            waiting[self.read] = low
        if leaving in waiting:
            here = (self.positions == leaving)[..., None]
            self.stored[side] = np.where(here, waiting.pop(leaving), self.stored[side])
        # Of the tokens that are held, as many count as high as if none of those had been dropped.
        heads, held = self.positions.shape
        first = self.read + 1 - self.window if self.window else 0
        precise = min(held, sum(t >= first for t in (*range(min(sinks, self.read + 1)), *waiting)))
        return heads * (precise * high_bits + (held - precise) * low_bits + self.flags / 2)

    def step(self, query, key, value):
        """Reads one token, and returns the output of its query[head, group]."""
        if self.rule and self.read and self.read % self.rule["every"] == 0:
            self.evict()
        if self.window and self.read >= self.window:
            self.retain(self.positions > self.read - self.window)
        self.positions = np.pad(self.positions, ((0, 0), (0, 1)), constant_values=self.read)
        self.sizes.append([self.append("keys", key), self.append("values", value)])
        self.queries.append(query)
        self.read += 1
        return softmax(query @ self.stored["keys"].swapaxes(1, 2)) @ self.stored["values"]


def attend(module, query, key, value, attention_mask, scaling, **options):
    assert "s_aux" not in options and not getattr(module, "is_kv_shared_layer", False)
    k, v = key[0, :, -1:].numpy(), value[0, :, -1:].numpy()
    heads, _, dim = k.shape
    layer, arm, window = module.layer_idx, STATE["arm"], options.get("sliding_window")
    if layer not in STATE["caches"]:
        rule = arm.get("evict")
        for layers in arm.get("layers", ()):
            if layer == layers["at"] % module.config.num_hidden_layers:
                rule = layers["evict"]
        STATE["caches"][layer] = Cache(arm, None if window else rule, window, heads, dim)
    out = STATE["caches"][layer].step(scaling * query.numpy().reshape(heads, -1, dim), k, v)
    return torch.from_numpy(out.reshape(1, 1, -1, dim)), None


@torch.no_grad()
def main(path):
    spec, base = tomllib.loads(Path(path).read_text()), Path(path).parent
    model, tokenizer, bos = load(spec, base, attend)
    text = (base / spec["text"]["source"]).read_text()
    tokens = tokenizer.encode(text, add_special_tokens=False).ids
    context, scored = spec["spans"]["context"], spec["spans"]["scored"]

    def run(ids, arm):
        """Returns the log-probabilities at the scored queries."""
        STATE.update(arm=arm, caches={})
        past, logits = None, []
        for token in bos + ids[len(bos) :]:
            out = model(torch.tensor([[token]]), past_key_values=past, use_cache=True)
            past = out.past_key_values
            logits.append(out.logits[0, 0])
        return torch.stack(logits[context - 1 : -1]).double().log_softmax(-1)

    print("arm\tspan_end\tkey_bits\tvalue_bits\treading_bits\tmean_kl\tp99_kl\ttop1\tppl\tref_ppl")
    for end in spec["spans"]["ends"]:
        ids = tokens[end - context - scored : end]
        ref = run(ids, dict.fromkeys(SIDES, NONE))
        values = sum(cache.stored["keys"].size for cache in STATE["caches"].values())
        for arm in spec["arm"]:
            got = run(ids, arm | {side: resolve(spec, arm.get(side, "none")) for side in SIDES})
            sizes = np.array([cache.sizes for cache in STATE["caches"].values()]) / values
            figures = [
                *sizes[:, context - 1 :].max(1).sum(0),
                sizes.sum(0).mean(1).max(),
                *quality(ref, got, torch.tensor(ids[context:])[:, None]),
            ]
            print(arm["name"], end, *(f"{float(f):.7g}" for f in figures), sep="\t", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
