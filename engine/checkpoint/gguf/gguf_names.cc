#include "engine/checkpoint/gguf/gguf_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/experiment/llama_cpp_order.h"

namespace kvlab {
namespace {

// Pairs transformers' names with GGUF's. A ".weight" or ".bias" after a name is carried over.
using NameTable = std::map<std::string, std::string, std::less<>>;

const NameTable& ModelNames() {
  static const NameTable names{{"embed_tokens", "token_embd"},
                               {"embed_tokens_per_layer", "per_layer_token_embd"},
                               {"lm_head", "output"},
                               {"norm", "output_norm"},
                               {"per_layer_model_projection", "per_layer_model_proj"},
                               {"per_layer_projection_norm", "per_layer_proj_norm"}};
  return names;
}

const NameTable& LayerNames() {
  static const NameTable names{{"input_layernorm", "attn_norm"},
                               {"layer_scalar", "layer_output_scale.weight"},
                               {"linear_attn.A_log", "ssm_a"},
                               {"linear_attn.conv1d", "ssm_conv1d"},
                               {"linear_attn.dt_bias", "ssm_dt.bias"},
                               {"linear_attn.in_proj_a", "ssm_alpha"},
                               {"linear_attn.in_proj_b", "ssm_beta"},
                               {"linear_attn.in_proj_ba", "ssm_ba"},
                               {"linear_attn.in_proj_qkv", "attn_qkv"},
                               {"linear_attn.in_proj_qkvz", "ssm_in"},
                               {"linear_attn.in_proj_z", "attn_gate"},
                               {"linear_attn.norm", "ssm_norm"},
                               {"linear_attn.out_proj", "ssm_out"},
                               {"mlp.down_proj", "ffn_down"},
                               {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
                               {"mlp.gate_proj", "ffn_gate"},
                               {"mlp.gate_up_proj", "ffn_up"},
                               {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
                               {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
                               {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
                               {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
                               {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
                               {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
                               {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
                               {"mlp.up_proj", "ffn_up"},
                               {"per_layer_input_gate", "inp_gate"},
                               {"per_layer_projection", "proj"},
                               {"post_attention_layernorm", "post_attention_norm"},
                               {"post_feedforward_layernorm", "post_ffw_norm"},
                               {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                               {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
                               {"post_per_layer_input_norm", "post_norm"},
                               {"pre_feedforward_layernorm", "ffn_norm"},
                               {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                               {"router.per_expert_scale", "ffn_down_exps.scale"},
                               {"router.scale", "ffn_gate_inp.scale"},
                               {"self_attn.k_norm", "attn_k_norm"},
                               {"self_attn.k_proj", "attn_k"},
                               {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
                               {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
                               {"self_attn.kv_b_proj", "attn_kv_b"},
                               {"self_attn.o_proj", "attn_output"},
                               {"self_attn.q_a_layernorm", "attn_q_a_norm"},
                               {"self_attn.q_a_proj", "attn_q_a"},
                               {"self_attn.q_b_proj", "attn_q_b"},
                               {"self_attn.q_norm", "attn_q_norm"},
                               {"self_attn.q_proj", "attn_q"},
                               {"self_attn.qkv_proj", "attn_qkv"},
                               {"self_attn.sinks", "attn_sinks.weight"},
                               {"self_attn.v_proj", "attn_v"}};
  return names;
}

// The names of an expert's matrices. In transformers they follow the name of the experts' module
// and, unless all experts are stacked in one tensor, the expert's number.
const NameTable& ExpertNames() {
  static const NameTable names{{"down_proj", "ffn_down_exps"},
                               {"gate_proj", "ffn_gate_exps"},
                               {"gate_up_proj", "ffn_gate_up_exps"},
                               {"up_proj", "ffn_up_exps"}};
  return names;
}

// If `text` starts with a number below `limit` and a dot, this removes both and returns the number.
std::optional<int> TakeIndex(std::string_view& text, int limit) {
  const size_t digits = text.find_first_not_of("0123456789");
  if (digits == 0 || digits > 4 || text[digits] != '.') return std::nullopt;
  const int index = std::stoi(std::string(text.substr(0, digits)));
  if (index >= limit) return std::nullopt;
  text.remove_prefix(digits + 1);
  return index;
}

// For Llama and Mistral, the two channels that RoPE turns together are neighbours in the file.
IndexMap PairedChannels(int64_t dim) {
  return [dim](int64_t i) { return i / dim * dim + i % (dim / 2) * 2 + i % dim / (dim / 2); };
}

// Maps the channels of DeltaNet's value heads, which start at index `first` and have `dim` channels
// each. Several value heads share a key head, and transformers keeps those together. The file has
// the first value head of every key head, then the second of every key head, and so on.
IndexMap TiledHeads(const DeltaNetSpec& net, int64_t first, int64_t dim) {
  return [net, first, dim](int64_t i) {
    if (i < first) return i;
    const int64_t head = (i - first) / dim;
    const int64_t group = net.value_heads / net.key_heads;
    return first + (head % group * net.key_heads + head / group) * dim + (i - first) % dim;
  };
}

void NoteRearrangement(const ModelConfig& config, const LayerSpec& layer, std::string_view module,
                       GgufPlace& place) {
  if (const AttentionSpec* attention = layer.attention()) {
    if (LlamaCppPairsChannels(config.family) && (module == "attn_q" || module == "attn_k"))
      place.row = PairedChannels(attention->head_dim);
    return;
  }
  const auto* net = std::get_if<DeltaNetSpec>(&layer.mixer);
  place.negated_exp = module == "ssm_a";
  if (net == nullptr || net->key_heads == net->value_heads || config.family == "qwen3_next") return;
  if (module == "attn_qkv" || module == "ssm_conv1d") {
    place.row = TiledHeads(*net, 2 * int64_t{net->key_heads} * net->key_dim, net->value_dim);
  } else if (module == "attn_gate") {
    place.row = TiledHeads(*net, 0, net->value_dim);
  } else if (module == "ssm_out") {
    place.column = TiledHeads(*net, 0, net->value_dim);
  } else if (module == "ssm_a" || module == "ssm_alpha" || module == "ssm_beta" ||
             module == "ssm_dt.bias") {
    place.row = TiledHeads(*net, 0, 1);
  }
}

// Some converters join several of a layer's matrices into one tensor, one below the other. Returns
// the name that such a tensor would have if it held `module`, or "" if `module` is never joined.
// Records in `place` which of the tensor's rows belong to `module`.
std::string FindInJoined(const ModelConfig& config, const LayerSpec& layer, std::string_view module,
                         GgufPlace& place) {
  const auto join = [&](std::initializer_list<std::pair<std::string_view, int64_t>> parts) {
    if (std::ranges::none_of(parts, [&](const auto& part) { return part.first == module; }))
      return false;
    for (const auto& [name, rows] : parts) {
      if (name == module) place.first_row = place.stored_rows;
      place.stored_rows += rows;
    }
    return true;
  };
  if (const AttentionSpec* spec = layer.attention()) {
    const int64_t queries = int64_t{spec->heads} * spec->head_dim * (spec->gate ? 2 : 1);
    const int64_t keys = int64_t{spec->kv_heads} * spec->head_dim;
    return join({{"attn_q", queries}, {"attn_k", keys}, {"attn_v", keys}}) ? "attn_qkv" : "";
  }
  const auto& net = std::get<DeltaNetSpec>(layer.mixer);
  const int64_t keys = int64_t{net.key_heads} * net.key_dim;
  const int64_t values = int64_t{net.value_heads} * net.value_dim;
  if (join({{"attn_qkv", 2 * keys + values}, {"attn_gate", values}})) return "attn_qkv_gate";
  if (!join({{"ssm_beta", net.value_heads}, {"ssm_alpha", net.value_heads}})) return "";
  if (config.family != "qwen3_next") return "ssm_beta_alpha";
  // Qwen3-Next interleaves the two matrices. It has the beta and alpha rows of the first key head,
  // then those of the second, and so on.
  const int64_t group = net.value_heads / net.key_heads;
  place.first_row /= net.key_heads;
  place.row = [group](int64_t i) { return i / group * 2 * group + i % group; };
  return "ssm_ba";
}

std::string Lookup(const NameTable& table, std::string_view module) {
  const auto found = table.find(module);
  return found == table.end() ? "" : found->second;
}

}  // namespace

std::optional<GgufPlace> PlaceInGguf(const ModelConfig& config, const GgufTensors& tensors,
                                     const std::string& name) {
  std::string_view module = name;
  std::string_view ending;
  for (const std::string_view usual : {".weight", ".bias"}) {
    if (module.ends_with(usual)) ending = usual;
  }
  module.remove_suffix(ending.size());
  constexpr std::string_view kLayers = "layers.";
  if (!module.starts_with(kLayers)) {
    const std::string own = Lookup(ModelNames(), module);
    return own.empty() ? std::nullopt : std::optional(GgufPlace{own + std::string(ending)});
  }
  module.remove_prefix(kLayers.size());
  const std::optional<int> index = TakeIndex(module, config.layer_count());
  if (!index) return std::nullopt;
  const LayerSpec& layer = config.layers[*index];
  GgufPlace place;
  std::string own = Lookup(LayerNames(), module);
  if (layer.experts && module == layer.experts->router) {
    own = "ffn_gate_inp";
  } else if (layer.experts && module.starts_with(layer.experts->module + ".")) {
    module.remove_prefix(layer.experts->module.size() + 1);
    if (const std::optional<int> expert = TakeIndex(module, layer.experts->count))
      place = {.expert = *expert, .experts = layer.experts->count};
    own = Lookup(ExpertNames(), module);
    if (ending.empty()) ending = ".weight";
  } else if (own == "post_attention_norm" && !config.output_norms && config.family != "gpt_oss" &&
             config.family != "qwen3_next" && !config.family.starts_with("qwen3_5")) {
    own = "ffn_norm";
  }
  if (own.empty()) return std::nullopt;
  NoteRearrangement(config, layer, own, place);
  place.name = fmt::format("blk.{}.{}{}", *index, own, ending);
  if (tensors.contains(place.name)) return place;
  GgufPlace part = place;
  const std::string joined = FindInJoined(config, layer, own, part);
  part.name = fmt::format("blk.{}.{}{}", *index, joined, ending);
  return !joined.empty() && tensors.contains(part.name) ? part : place;
}

}  // namespace kvlab
