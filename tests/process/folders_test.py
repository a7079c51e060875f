"""Model folders and texts as other tools save them: each runs right, warns or is refused."""

import json
import re
import shutil
import struct
import unittest

import numpy as np
from lab import DATA, SMALL, TEXT, LabTest, figures

BRIEF = ("--context", 20, "--scored", 12, "--ends", 100, "--arms", "signed")
YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 2048}


def read_tensors(file):
    """By name, as (dtype, shape, bytes)."""
    data = file.read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: (
            x["dtype"],
            x["shape"],
            data[start + x["data_offsets"][0] : start + x["data_offsets"][1]],
        )
        for name, x in header.items()
    }


def write_tensors(file, tensors):
    header, end = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(x[2] for x in tensors.values()))


def tensor(values):
    return "F32", list(values.shape), values.astype(np.float32).tobytes()


def array(stored):
    dtype, shape, data = stored
    if dtype == "BF16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view("f4").reshape(shape)
    return np.frombuffer(data, {"F32": "f4", "F16": "f2"}[dtype]).reshape(shape).astype("f4")


def qwen35_from_mlx(tensors):
    norms = ("layernorm.weight", "model.norm.weight", "q_norm.weight", "k_norm.weight")
    saved = {}
    for name, stored in tensors.items():
        x = array(stored)
        x = x.swapaxes(1, 2) if "conv1d" in name else x + 1 if name.endswith(norms) else x
        saved["language_model." + name.replace("model.language_model.", "model.")] = tensor(x)
    return saved


def experts_from_mlx(tensors, module, interleaved=False):
    """Each projection of the experts becomes one stack, of [experts, outputs, inputs]."""
    saved, stacks = {}, {}
    for name, stored in tensors.items():
        if own := re.fullmatch(r"(.*)experts\.(\d+)\.(.*)", name):
            stacks.setdefault(f"{own[1]}{module}.{own[3]}", {})[int(own[2])] = array(stored)
        elif fused := re.fullmatch(r"(.*)experts\.(gate_up|down)_proj(_bias)?", name):
            x = array(stored).swapaxes(1, -1) if interleaved else array(stored)
            parts = fused[2].split("_")
            for i, part in enumerate(parts):
                rows = x[:, i :: len(parts)] if interleaved else np.split(x, len(parts), 1)[i]
                kind = "bias" if fused[3] else "weight"
                saved[f"{fused[1]}{module}.{part}_proj.{kind}"] = tensor(rows)
        else:
            saved[name] = stored
    for name, experts in stacks.items():
        saved[name] = tensor(np.stack([experts[i] for i in range(len(experts))]))
    assert saved.keys() != tensors.keys()
    return saved


class FoldersTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()

    def model(self, source="smollm/model", tensors=None, files=None, **keys):
        """A copy, with more keys in config.json, its tensors put through a function, more files."""
        folder = self.folder / f"model{len(list(self.folder.glob('model*')))}"
        shutil.copytree(DATA / source, folder)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | keys))
        if tensors:
            weights = folder / "model.safetensors"
            write_tensors(weights, tensors(read_tensors(weights)))
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        return folder

    def adding(self, name, values):
        return self.model(tensors=lambda old: old | {name: tensor(values)})

    def outcome(self, model, *flags):
        command = ("run", SMALL, "--model", model, *BRIEF, *flags, "--format", "tsv")
        table, log = self.finish(self.start_kvctl(*command))
        return figures(table), [x for x in log.splitlines() if x.startswith("Warning: ")]

    def assert_warns(self, words, model, *flags):
        got, (warning,) = self.outcome(model, *flags)
        self.assertIn(words, warning)
        return got

    def assert_refused(self, words, model, *flags):
        message = self.refused("run", SMALL, "--model", model, *BRIEF, *flags)
        self.assertIn(words, message)
        self.assertNotIn("kvctl retry", message)

    def test_the_published_layouts_have_no_warning(self):
        for source in (
            "golden/tiny-qwen35",
            *(f"{x}/model" for x in ("llama", "qwen2", "qwen3", "qwen35-odd")),
        ):
            self.assertEqual(self.outcome(DATA / source)[1], [], source)

    def test_config_json_as_python_writes_it(self):
        odd = self.model(max_length=float("inf"), top_p=float("nan"), hidden_size=36.0, _x='"NaN')
        self.assertEqual(self.outcome(odd), self.outcome(self.model()))
        self.assert_refused('"rms_norm_eps" is "NaN"', self.model(rms_norm_eps=float("nan")))
        self.assert_refused("whole number", self.model(hidden_size=36.5))

    def test_files_as_windows_saves_them(self):
        model = self.model()
        clean = self.outcome(model)
        for file in model.glob("*.json"):
            text = json.dumps(json.loads(file.read_bytes()), indent=1, ensure_ascii=False)
            file.write_text(text, "utf-8-sig", newline="\r\n")
        text = self.folder / "text.txt"
        text.write_text(TEXT.read_text(), "utf-8-sig", newline="\r\n")
        self.assertEqual(self.outcome(model, "--text", text), clean)
        (model / "config.json").write_text("{}", "utf-16")
        self.assert_refused("UTF-16", model)

    def test_names_as_other_tools_save_them(self):
        clean = self.outcome(self.model())
        for rename in (
            lambda x: x.removeprefix("model."),
            "_orig_mod.{}".format,
            "module.{}".format,
        ):
            model = self.model(
                tensors=lambda old, rename=rename: {rename(x): old[x] for x in old},
                architectures=["LlamaModel"],
            )
            self.assertEqual(self.outcome(model), clean)

    def test_models_as_mlx_saves_them(self):
        for source, convert in {
            "qwen35-odd/model": qwen35_from_mlx,
            "families/qwen35-moe": lambda x: experts_from_mlx(qwen35_from_mlx(x), "switch_mlp"),
            "families/gemma4-moe": lambda x: experts_from_mlx(x, "experts.switch_glu"),
            "families/gpt-oss-bf16": lambda x: experts_from_mlx(x, "experts", interleaved=True),
        }.items():
            with self.subTest(source):
                clean = self.outcome(DATA / source)
                self.assertEqual(self.outcome(self.model(source, convert)), clean)

    def test_a_tensor_in_an_unknown_layout_is_refused(self):
        def turning(part):
            def turn(name, dtype, shape, data):
                return dtype, [*shape[:-2], shape[-1], shape[-2]] if part in name else shape, data

            return lambda old: {name: turn(name, *old[name]) for name in old}

        self.assert_refused("conv1d.weight", self.model("qwen35-odd/model", turning("conv1d")))
        swapped = self.model("families/qwen3-moe", turning("q_proj.weight_scale_inv"))
        self.assert_refused("cannot be the block scales", swapped)

    def test_a_tokenizer_that_loses_text(self):
        saved = json.loads((DATA / "smollm/model/tokenizer.json").read_bytes())
        marked = saved | {"pre_tokenizer": {"type": "Metaspace", "replacement": "\u2581"}}
        model = self.model(files={"tokenizer.json": json.dumps(marked)})
        self.assert_refused("spell a space", model)
        self.assertIn("spell a space", self.kvctl("plan", SMALL, "--model", model))
        vocab = saved["model"]["vocab"]
        vocab["none"], vocab["neither"] = vocab.pop("\u0104"), vocab.pop("\u00f0")
        model = self.model(files={"tokenizer.json": json.dumps(saved)})
        text = TEXT.read_text()
        self.assert_warns("U+0004", model, "--text", self.write("a.txt", "\x04" + text))
        self.assert_refused("U+1F600", model, "--text", self.write("b.txt", "\U0001f600" + text))

    def test_gemma_gets_its_bos_where_the_tokenizer_adds_none(self):
        source = "families/gemma4-shared"
        clean = self.outcome(DATA / source)
        saved = json.loads((DATA / source / "tokenizer.json").read_bytes())
        bare = json.dumps(saved | {"post_processor": None})
        files = {"tokenizer.json": bare, "tokenizer_config.json": '{"add_bos_token": false}'}
        self.assertEqual(self.outcome(self.model(source, files=files, bos_token_id=500)), clean)
        named = {"tokenizer.json": bare.replace("<|begin_of_text|>", "<bos>")}
        self.assertEqual(self.outcome(self.model(source, files=named, bos_token_id=None)), clean)
        self.assert_refused("needs a BOS", self.model(source, files=files))

    def test_vllm_fp8_uses_the_cache_scales_of_a_checkpoint(self):
        def scaled(scales, **keys):
            more = {f"model.layers.1.self_attn.{x}": tensor(np.array(scales[x])) for x in scales}
            return self.model(tensors=lambda old: old | more, **keys)

        arms = '[[arm]]\nname = "vllm"\npreset = "vllm-fp8"\n'
        arms += '[[arm]]\nname = "plain"\npreset = { grid = "fp8" }\n'
        study = self.write("fp8.toml", self.small_experiment_text().split("[[arm]]")[0] + arms)

        def run(model, status=0):
            command = ("run", study, "--model", model, *BRIEF[:6], "--format", "tsv")
            return figures(self.kvctl(*command, status=status))

        clean = run(self.model())
        self.assertEqual(clean["vllm", "100"], clean["plain", "100"])
        fp8 = {"type": "float", "num_bits": 8, "dynamic": False}
        modelopt = {"quant_method": "modelopt", "quant_algo": None, "kv_cache_scheme": fp8}
        compressed = {"quant_method": "compressed-tensors", "config_groups": {}}
        heads = [[[0.003]], [[0.7]]]
        for scales, config, wanted in (
            ({"k_proj.k_scale": 0.003, "v_proj.v_scale": [0.7]}, modelopt, (0.003, 0.7)),
            ({"kv_scale": 0.3}, None, (0.3, 0.3)),
            (
                {"k_scale": heads, "v_scale": 0.3, "q_scale": 2, "k_zero_point": 0},
                compressed | {"kv_cache_scheme": fp8},
                (heads, 0.3),
            ),
        ):
            model = scaled(scales, quantization_config=config)
            self.assertEqual(self.outcome(model), self.outcome(self.model()))
            self.assertEqual(run(model)["plain", "100"], clean["plain", "100"])
            dump = ("dump", study, "--model", model, *BRIEF[:6], "--arm", "vllm", "--layers", 1)
            self.kvctl(*dump, "-o", out := model / "dump")
            for side, scale in zip(("keys", "values"), map(np.float32, wanted), strict=True):
                x = np.clip(np.load(out / f"layer1/{side}.npy") / scale, -448, 448)
                step = np.ldexp(np.float32(1), np.maximum(np.frexp(x)[1] - 4, -9))
                decoded = np.load(out / f"layer1/decoded_{side}.npy")
                np.testing.assert_array_equal(decoded, np.rint(x / step) * step * scale)

        int8 = {"kv_cache_scheme": fp8 | {"type": "int"}}
        for words, model in (
            ("kv_cache_scheme", scaled({"k_scale": 2}, quantization_config=int8)),
            ("positive number", scaled({"k_scale": 0})),
            ("k_scale is missing", scaled({"v_scale": 2})),
            ("k_bias", scaled({"k_proj.k_scale": 2, "k_proj.k_bias": 1})),
        ):
            self.assertEqual(run(model, status=2), {("plain", "100"): clean["plain", "100"]})
            self.assertIn(words, self.kvctl("status"))

    def test_a_classifier_or_no_head_is_refused_by_its_tensors(self):
        self.assert_refused("classifier's head", self.adding("score.weight", np.ones((2, 36))))
        self.assert_refused("has no head", self.model(tie_word_embeddings=False))

    def test_an_adapter_or_a_slow_tokenizer_is_refused_with_what_to_do(self):
        model = self.model(files={"adapter_config.json": "{}"})
        self.assert_refused("merge_and_unload", model)
        for file in ("config.json", "model.safetensors"):
            (model / file).unlink()
        self.assert_refused("merge_and_unload", model)
        model = self.model(files={"vocab.json": "{}", "merges.txt": ""})
        (model / "tokenizer.json").unlink()
        self.assert_refused("AutoTokenizer", model)

    def test_a_tensor_that_nothing_asks_for(self):
        layer = "model.layers.1.self_attn."
        self.assert_refused("attention_bias", self.adding(layer + "q_proj.bias", np.ones(384)))
        for name in ("q_norm.weight", "v_proj.lora_A.weight", "k_proj.weight_scale"):
            self.assert_refused(name, self.adding(layer + name, np.ones(64)))
        self.assert_warns(
            "v_head.summary.weight", self.adding("v_head.summary.weight", np.ones(36))
        )
        self.assert_warns("model.layers.1.", self.model(num_hidden_layers=1))
        for name in ("q_proj.bias", "rotary_emb.inv_freq"):
            self.assertEqual(self.outcome(self.adding(layer + name, np.zeros(384)))[1], [])

    def test_a_key_that_changes_the_arithmetic_is_honoured_or_refused(self):
        self.assert_refused("attn_factor", self.model(rope_scaling=YARN | {"attn_factor": 0.9}))
        self.assert_refused("text_config", self.model("golden/tiny-qwen35", rope_scaling=YARN))
        self.assert_refused("causal", self.model(is_causal=False))
        dual = self.model(dual_chunk_attention_config={"chunk_size": 40, "local_size": 8})
        self.assert_warns("dual_chunk_attention_config", dual)
        short = self.model(dual_chunk_attention_config={"chunk_size": 40, "local_size": 9})
        self.assert_refused("dual_chunk_attention_config", short)

    def test_a_rope_scaling_beside_rope_parameters_keeps_their_theta(self):
        whole = self.model("qwen3/model", rope_parameters=YARN | {"rope_theta": 30000})
        added = self.assert_warns(
            "rope_theta of 30000", self.model("qwen3/model", rope_scaling=YARN)
        )
        self.assertEqual((added, []), self.outcome(whole))

    def test_a_warning_is_stored_and_shown_everywhere(self):
        model = self.model(logit_tint=2, rope_scaling={"rope_type": "default", "short": 1})
        words = '"logit_tint", "rope_scaling.short"'
        self.assert_warns(words, model)
        self.assertIn(words, self.kvctl("plan", SMALL, "--model", model))
        shutil.rmtree(model)
        self.assertIn(words, self.kvctl("results"))
        self.assertIn(words, json.loads(self.kvctl("results", "--format", "json"))["warnings"][0])
        self.assertIn("logit_tint", self.kvctl("report"))

    def test_what_is_legal_but_probably_not_meant(self):
        records = self.write("chats.JSONL", TEXT.read_bytes())
        long = self.model("qwen3/model", max_position_embeddings=40960)
        for words, model, *flags in (
            ("read as plain text", self.model(), "--text", records),
            (
                "add_bos_token",
                self.model(files={"tokenizer_config.json": '{"add_bos_token": true}'}),
            ),
            ("ignores the shards", self.model(files={"model.safetensors.index.json": "{}"})),
            ("--rope yarn:4:32768", long, "--rope", "yarn:4"),
        ):
            self.assert_warns(words, model, *flags)
            self.assertIn(words, self.kvctl("plan", SMALL, "--model", model, *flags))
        self.assertEqual(self.outcome(long, "--rope", "yarn:4:32768")[1], [])

    def test_a_clamped_scale_warns_also_when_its_result_is_reused(self):
        name = "model.layers.0.self_attn.v_proj.weight"
        model = self.adding(name, np.random.default_rng(1).normal(size=(128, 36)) * 1e6)
        for _ in range(2):
            self.assert_warns("clamped to fp16", model)
        self.assertEqual(self.table("results")[0]["reused"], "1")

    def test_a_nul_is_text_but_utf_16_is_not(self):
        text = TEXT.read_text()
        nul = self.write("nul.txt", text[:170] + "\0" + text[170:])
        self.assertNotEqual(self.outcome(self.model(), "--text", nul), self.outcome(self.model()))
        for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
            for sample in (text, "\u0434\u0430 \u043d\u0435\u0442 " * 500):
                wide = self.write("wide.txt", sample.encode(encoding))
                self.assert_refused("UTF-16", self.model(), "--text", wide)


if __name__ == "__main__":
    unittest.main()
