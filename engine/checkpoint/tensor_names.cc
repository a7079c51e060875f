#include "engine/checkpoint/tensor_names.h"

#include <algorithm>

#include "common/base/spelling.h"
#include "engine/checkpoint/mapped_file.h"

namespace kvlab {
namespace {

bool HasText(std::string_view name, std::string_view part) { return name.find(part) != name.npos; }

// Removes what torch.compile and DistributedDataParallel add to a name.
std::string PlainName(std::string name) {
  constexpr std::string_view kCompiled = "_orig_mod.";
  constexpr std::string_view kParallel = "module.";
  while (HasText(name, kCompiled)) name.erase(name.find(kCompiled), kCompiled.size());
  return name.starts_with(kParallel) ? name.substr(kParallel.size()) : name;
}

// Renames a tensor of Mixtral's experts to the name that other families use for it.
std::string WithUsualExpertNames(std::string name) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {".block_sparse_moe.", ".mlp."},
      {".w1.", ".gate_proj."},
      {".w2.", ".down_proj."},
      {".w3.", ".up_proj."}};
  for (const auto& [stored, usual] : kNames) {
    if (HasText(name, stored)) name.replace(name.find(stored), stored.size(), usual);
  }
  return name;
}

std::string FindPrefix(const RawTensors& tensors) {
  for (const char* prefix :
       {"model.language_model.", "language_model.model.", "language_model.", "model.", ""}) {
    const std::string layers = fmt::format("{}layers.", prefix);
    const auto first = tensors.lower_bound(layers);
    if (first != tensors.end() && first->first.starts_with(layers)) return prefix;
  }
  return "model.";
}

// Splits the tensor `name`, if it exists, into one per expert, named "{module}.{expert}.{part}".
void Unstack(const std::string& name, const std::string& module, const std::string& part, int count,
             RawTensors& tensors) {
  const auto entry = tensors.extract(name);
  if (!entry) return;
  const RawTensor& all = entry.mapped();
  if (all.elements == 0 || all.shape.empty() || all.shape[0] != count) {
    Refuse("tensor {} has shape [{}], but config.json implies a stack of {} experts", name,
           fmt::join(all.shape, ", "), count);
  }
  const size_t size = all.bytes.size() / count;
  for (int expert = 0; expert < count; ++expert) {
    tensors[fmt::format("{}.{}.{}", module, expert, part)] = {
        all.dtype, std::vector(all.shape.begin() + 1, all.shape.end()), all.elements / count,
        all.bytes.substr(expert * size, size)};
  }
}

// MLX saves one projection of all the experts as a single tensor. This splits those tensors up.
void UnstackExperts(const std::string& layer, const ExpertsSpec& spec, RawTensors& tensors) {
  for (const char* stack : {"mlp.switch_mlp", "experts.switch_glu", "mlp.experts"}) {
    for (const char* projection : {"gate_proj", "up_proj", "down_proj"}) {
      for (const char* kind : {"weight", "bias"}) {
        const std::string part = fmt::format("{}.{}", projection, kind);
        Unstack(fmt::format("{}{}.{}", layer, stack, part), layer + spec.module, part, spec.count,
                tensors);
      }
    }
  }
}

// MLX saves some tensors with other names or shapes than transformers does. This converts them to
// transformers' names and shapes.
void UndoMlxLayout(TensorStore& store, ModelConfig& config) {
  RawTensors& tensors = store.tensors;
  std::vector<RawTensor*> convolutions;
  for (int index = 0; index < config.layer_count(); ++index) {
    const std::string layer = fmt::format("{}layers.{}.", store.prefix, index);
    if (const auto& experts = config.layers[index].experts)
      UnstackExperts(layer, *experts, tensors);
    const auto found = tensors.find(layer + "linear_attn.conv1d.weight");
    if (found != tensors.end()) convolutions.push_back(&found->second);
  }
  // When MLX converts Qwen3.5, it transposes each convolution to [channels, taps, 1] and also adds
  // 1 to the norms' weights. So if the convolutions have that shape, the 1 must not be added again.
  const auto is_transposed = [](const RawTensor* tensor) {
    return tensor->shape.size() == 3 && tensor->shape[1] > 1 && tensor->shape[2] == 1;
  };
  if (store.prefix != "language_model.model." || convolutions.empty() ||
      !std::ranges::all_of(convolutions, is_transposed))
    return;
  for (RawTensor* tensor : convolutions) std::swap(tensor->shape[1], tensor->shape[2]);
  config.norm_adds_one = false;
}

// Compares two mapped tensors piece by piece, so that neither is ever in memory as a whole.
bool SameBytes(std::string_view a, std::string_view b) {
  constexpr size_t kPiece = 32 << 20;
  bool same = a.size() == b.size();
  for (size_t at = 0; same && at < a.size(); at += kPiece) {
    same = a.substr(at, kPiece) == b.substr(at, kPiece);
    ReleaseMapped(a.substr(at, kPiece));
    ReleaseMapped(b.substr(at, kPiece));
  }
  return same;
}

void ResolveHead(TensorStore& store, ModelConfig& config) {
  // An output head that is stored as packed codes cannot be the same tensor as the embeddings.
  if (store.Find("lm_head.qweight") != nullptr || store.Find("lm_head.weight_packed") != nullptr)
    config.tied_head = false;
  if (const RawTensor* const head = store.Find(kHeadTensor)) {
    if (!config.tied_head) return;
    // As in transformers, a tied head also serves as the embeddings if those are missing. If both
    // tensors are stored and they differ, they are not tied after all.
    const auto [entry, head_alone] =
        store.tensors.try_emplace(store.FullName("embed_tokens.weight"), *head);
    config.tied_head = head_alone || (head->dtype == entry->second.dtype &&
                                      SameBytes(head->bytes, entry->second.bytes));
    return;
  }
  // Refuse a classifier, which would otherwise silently run with its embeddings as the head.
  for (const char* head : {"score.weight", "classifier.weight", "qa_outputs.weight"}) {
    if (!store.tensors.contains(head)) continue;
    Refuse("{}: tensor {} is a classifier's head; give the language model that it was made from",
           store.source, head);
  }
  // A quantized head may be stored under other names that start with "lm_head.".
  const auto next = store.tensors.lower_bound("lm_head.");
  if (config.tied_head || (next != store.tensors.end() && next->first.starts_with("lm_head.")))
    return;
  store.Reject(kHeadTensor,
               "is missing, and config.json does not tie it to the embeddings, so the model has no "
               "head; save it with its language-model head");
}

// Whether kvlab can ignore the tensor. It needs no image or audio encoder, multi-token prediction
// layer, or precomputed RoPE frequencies.
bool IsHarmless(std::string_view name) {
  for (const char* module : {"visual", "vision_tower", "vision_embedder", "audio_tower",
                             "embed_vision", "embed_audio", "multi_modal_projector", "mtp"}) {
    if (name.starts_with(fmt::format("{}.", module)) ||
        name.starts_with(fmt::format("model.{}.", module)))
      return true;
  }
  return HasText(name, ".visual.") || name.ends_with("rotary_emb.inv_freq");
}

// Some files keep the key and value weights of a layer that reads another layer's cache.
bool IsSparedBySharedCache(const std::string& name, const TensorStore& store,
                           const ModelConfig& config) {
  if (!HasText(name, ".self_attn.k_") && !HasText(name, ".self_attn.v_")) return false;
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    if (config.layers[layer].reuses_kv() &&
        name.starts_with(store.FullName(fmt::format("layers.{}.", layer))))
      return true;
  }
  return false;
}

bool IsInPredictionLayer(const std::string& name, const TensorStore& store,
                         const ModelConfig& config) {
  for (int extra = 0; extra < config.prediction_layers; ++extra) {
    if (name.starts_with(store.FullName(fmt::format("layers.{}.", config.layer_count() + extra))))
      return true;
  }
  return false;
}

// Whether ignoring the unused tensor `name` would change the output. That is so if it belongs to a
// module whose weight is in `used`, as a bias does. It is also so if it is the weight of a norm in
// an attention module whose q_proj is in `used`.
bool WouldChangeModel(const std::string& name, const std::set<std::string>& used) {
  for (std::string module = name; HasText(module, ".");) {
    module.erase(module.rfind('.'));
    if (used.contains(module + ".weight")) return true;
  }
  return name.ends_with("_norm.weight") &&
         used.contains(name.substr(0, name.rfind("self_attn.")) + "self_attn.q_proj.weight");
}

}  // namespace

void MapTensorNames(TensorStore& store, ModelConfig& config) {
  for (const TensorFile& file : store.files) {
    for (const auto& [name, tensor] : file.tensors) {
      const std::string plain =
          PlainName(config.family == "mixtral" ? WithUsualExpertNames(name) : name);
      if (!store.tensors.emplace(plain, tensor).second)
        Refuse("{}: tensor {} is in two weight files", store.source, Quoted(name));
    }
  }
  store.prefix = FindPrefix(store.tensors);
  constexpr std::string_view kNestedHead = "language_model.lm_head.";
  for (auto next = store.tensors.lower_bound(std::string(kNestedHead));
       next != store.tensors.end() && next->first.starts_with(kNestedHead);) {
    const auto head = store.tensors.extract(next++);
    store.tensors.emplace(head.key().substr(kNestedHead.find("lm_head.")), head.mapped());
  }
  UndoMlxLayout(store, config);
  ResolveHead(store, config);
}

std::vector<std::string> UnusedTensors(const TensorStore& store, const ModelConfig& config) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : store.tensors) {
    const bool bias = name.ends_with(".bias");
    if (store.used.contains(name) || IsHarmless(name) || IsInPredictionLayer(name, store, config) ||
        IsSparedBySharedCache(name, store, config) || (config.tied_head && name == kHeadTensor) ||
        ((bias || name.ends_with(".weight_zero_point")) &&
         tensor.bytes.find_first_not_of('\0') == name.npos))
      continue;
    if (WouldChangeModel(name, store.used)) {
      Refuse("{}: tensor {} would change the model, but config.json does not ask for it; {}",
             store.source, Quoted(name),
             bias ? "set attention_bias or mlp_bias there, or remove the tensor"
                  : "correct its model_type, or merge the tensor into the weights");
    }
    names.push_back(Quoted(name));
  }
  return names;
}

}  // namespace kvlab
