#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "engine/checkpoint/gguf/gguf_model.h"
#include "engine/checkpoint/gguf/gguf_names.h"
#include "engine/checkpoint/mapped_file.h"

namespace kvlab {
namespace {

std::optional<Encoding> PlainEncodingOf(ggml_type type) {
  if (type == GGML_TYPE_F32) return Encoding::kF32;
  if (type == GGML_TYPE_F16) return Encoding::kF16;
  if (type == GGML_TYPE_BF16) return Encoding::kBf16;
  return std::nullopt;
}

std::vector<int64_t> WithoutOnes(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

// Decodes a matrix's rows with ggml, and undoes what the converter did to them.
struct GgmlRows {
  void operator()(int64_t row, float* out) const {
    thread_local std::vector<float> unordered;
    if (place.column) unordered.resize(cols);
    float* const decoded = place.column ? unordered.data() : out;
    Decode(place.row ? place.row(row) : row, 0, cols, decoded);
    for (int64_t i = 0; i < std::ssize(columns); ++i) out[i] = decoded[columns[i]];
    for (int64_t i = 0; place.negated_exp && i < cols; ++i) out[i] = std::log(-out[i]);
  }

  // Decodes `count` weights of a stored row, from column `first` on. Both numbers must be multiples
  // of the type's block size.
  void Decode(int64_t row, int64_t first, int64_t count, float* out) const {
    const char* const source = data + row * row_bytes + ggml_row_size(type, first);
    if (type == GGML_TYPE_F32) {
      std::memcpy(out, source, count * sizeof(float));
    } else {
      ggml_get_type_traits(type)->to_float(source, out, count);
    }
    for (int64_t i = 0; scale != 1 && i < count; ++i) out[i] *= scale;
  }

  GgufPlace place;
  ggml_type type;
  const char* data;
  int64_t cols;
  int64_t row_bytes;
  float scale;
  std::vector<int32_t> columns;  // The values of `place.column`, or empty if it has none.
};

// Decodes latent attention's kv_b_proj, which expands a latent into each head's key and value. The
// converter cuts it into two tensors: the rows for keys, transposed, and the rows for values.
struct ExpansionRows {
  void operator()(int64_t row, float* out) const {
    const int64_t head = row / (latent.plain_dim + latent.value_dim);
    const int64_t own = row % (latent.plain_dim + latent.value_dim);
    if (own >= latent.plain_dim)
      return values(head * latent.value_dim + own - latent.plain_dim, out);
    const int64_t size = ggml_blck_size(keys.type);
    std::vector<float> block(size);
    for (int64_t i = 0; i < latent.rank; ++i) {
      keys.Decode(head * latent.rank + i, own / size * size, size, block.data());
      out[i] = block[own % size];
    }
  }

  LatentSpec latent;
  GgmlRows keys;
  GgmlRows values;
};

class GgufWeightSource final : public WeightSource {
 public:
  GgufWeightSource(std::shared_ptr<const GgufModel> model, ModelConfig config)
      : model_(std::move(model)), config_(std::move(config)) {}

  const ModelConfig& config() const override { return config_; }

  bool Has(const std::string& name) const override {
    const std::optional<GgufPlace> place = PlaceInGguf(config_, model_->tensors, name);
    return place && model_->tensors.contains(place->name);
  }

  StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    const std::optional<GgufPlace> place = PlaceInGguf(config_, model_->tensors, name);
    // Only gpt-oss asks for a transposed tensor, as a fallback if its first expert's gate matrix is
    // absent. So such a request means that a tensor is missing.
    if (!place || part.transposed) Reject(name, "is missing");
    const auto decoded = [&](const RowDecoder& decoder) {
      const auto kept = decoders_.try_emplace({name, part.index}, decoder).first;
      return StoredMatrix{.rows = rows, .cols = cols, .decoder = &kept->second};
    };
    if (place->name.ends_with("attn_kv_b.weight") && !model_->tensors.contains(place->name))
      return decoded(JoinExpansion(place->name.substr(0, place->name.rfind("kv_b"))));
    const int64_t count = int64_t{place->experts} * part.count;
    const int64_t index = int64_t{place->expert} * part.count + part.index;
    GgmlRows stored =
        RowsOf(*place, count, place->stored_rows > 0 ? place->stored_rows : rows, cols, index);
    const std::optional<Encoding> plain = PlainEncodingOf(stored.type);
    if (plain && !place->row && !place->column && !place->negated_exp && stored.scale == 1)
      return {*plain, rows, cols, stored.data};
    return decoded(std::move(stored));
  }

  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    return Tensor(name, rows, cols, part);
  }

  // Like llama.cpp, this throws if the file has a tensor that the model never uses.
  std::vector<std::string> Warnings() const override {
    std::vector<std::string> warnings = config_.warnings;
    bool rounds_inputs = false;
    for (const auto& [name, tensor] : model_->tensors) {
      if (name.ends_with(".input_scale")) {
        rounds_inputs = true;
      } else if (!used_.contains(name) && !IsSpare(name)) {
        Reject(name, "would change the model, and kvlab does not apply it to " + config_.family);
      }
    }
    if (rounds_inputs)
      warnings.emplace_back("the file has scales for rounding activations, which are not applied");
    return warnings;
  }

  // A model of up to 512 MiB stays in memory, which saves page faults in every forward pass.
  void ReleasePages() override {
    size_t bytes = 0;
    for (const auto& [contents, mapping] : model_->mapped) bytes += contents.size();
    if (bytes <= 512 << 20) return;
    for (const auto& [contents, mapping] : model_->mapped) ReleaseMapped(contents);
  }

 private:
  [[noreturn]] void Reject(const std::string& name, const std::string& problem) const {
    Refuse("{}: tensor {} {}", model_->first.name(), name, problem);
  }

  const GgufTensor& Use(const std::string& name) {
    const auto found = model_->tensors.find(name);
    if (found == model_->tensors.end()) Reject(name, "is missing");
    used_.insert(name);
    return found->second;
  }

  // Checks that the tensor at `place` is a stack of `count` matrices, each [rows, cols]. Returns
  // the decoder of matrix number `index`.
  GgmlRows RowsOf(const GgufPlace& place, int64_t count, int64_t rows, int64_t cols,
                  int64_t index) {
    const GgufTensor& tensor = Use(place.name);
    if (tensor.shape != WithoutOnes({count, rows, cols}) &&
        tensor.shape != WithoutOnes({count * rows, cols})) {
      Reject(place.name, fmt::format("has shape [{}], but the metadata implies [{}]",
                                     fmt::join(tensor.shape, ", "),
                                     fmt::join(WithoutOnes({count, rows, cols}), ", ")));
    }
    const ggml_type_traits& traits = *ggml_get_type_traits(tensor.type);
    if ((tensor.type != GGML_TYPE_F32 && traits.to_float == nullptr) ||
        cols % traits.blck_size != 0)
      Reject(place.name, fmt::format("cannot have the type {}", traits.type_name));
    const auto row_bytes = static_cast<int64_t>(ggml_row_size(tensor.type, cols));
    const char* const data = tensor.bytes.data() + (index * rows + place.first_row) * row_bytes;
    std::vector<int32_t> columns(place.column ? cols : 0);
    for (int64_t i = 0; i < std::ssize(columns); ++i)
      columns[i] = static_cast<int32_t>(place.column(i));
    return {place,
            tensor.type,
            data,
            cols,
            row_bytes,
            ScaleOf(place.name, index, place.name.ends_with("_exps.weight") ? count : 1),
            std::move(columns)};
  }

  // Rebuilds a layer's kv_b_proj from its two tensors, whose names begin with `start`, such as
  // "blk.3.attn_". It uses the sizes of layer 0, since all layers have the same ones.
  ExpansionRows JoinExpansion(const std::string& start) {
    const AttentionSpec& spec = config_.attention(0);
    const LatentSpec& latent = spec.latent.value();
    return {latent, RowsOf({start + "k_b.weight"}, spec.heads, latent.rank, latent.plain_dim, 0),
            RowsOf({start + "v_b.weight"}, spec.heads, latent.value_dim, latent.rank, 0)};
  }

  // Returns the factor by which a matrix's decoded weights are multiplied, or 1 if it has none. A
  // matrix that was converted from NVFP4 has one in the tensor NAME.scale. For a stack of `count`
  // experts, that tensor may have one for each, and `index` selects the expert.
  float ScaleOf(const std::string& weight, int64_t index, int64_t count) {
    if (!weight.ends_with(".weight")) return 1;
    const std::string name = weight.substr(0, weight.rfind('.')) + ".scale";
    // In Gemma 4, two tensors with such names are the router's own weights, which the model
    // applies.
    const bool routers = config_.family == "gemma4" && (name.ends_with("ffn_gate_inp.scale") ||
                                                        name.ends_with("ffn_down_exps.scale"));
    if (routers || !model_->tensors.contains(name)) return 1;
    const GgufTensor& scales = Use(name);
    if (scales.type != GGML_TYPE_F32 || (scales.elements != count && scales.elements != 1))
      Reject(name, fmt::format("must be {} factors of the type f32", count));
    float scale = 0;
    std::memcpy(&scale, &scales.bytes[index % scales.elements * sizeof scale], sizeof scale);
    return scale;
  }

  // Whether the model may leave the tensor unused. That is so if it holds RoPE factors that are
  // already in the configuration, belongs to a layer for multi-token prediction, or makes the keys
  // or values of a layer that reads another layer's cache.
  bool IsSpare(const std::string& name) const {
    if (name == "rope_freqs.weight") return true;
    if (name.starts_with("rope_factors_"))
      return !config_.attention(CacheLayers(config_)[0]).rope.long_frequencies.empty();
    const JsonField metadata = model_->first.metadata();
    const int64_t blocks =
        metadata[metadata["general.architecture"].Text() + ".block_count"].Integer(1, INT32_MAX);
    for (int layer = 0; layer < blocks; ++layer) {
      const std::string block = fmt::format("blk.{}.", layer);
      if (!name.starts_with(block)) continue;
      return layer >= config_.layer_count() ||
             (config_.layers[layer].reuses_kv() &&
              (name.starts_with(block + "attn_k") || name.starts_with(block + "attn_v")));
    }
    return false;
  }

  std::shared_ptr<const GgufModel> model_;
  ModelConfig config_;
  std::set<std::string> used_;
  std::map<std::pair<std::string, int>, RowDecoder> decoders_;
};

}  // namespace

std::unique_ptr<WeightSource> GgufWeights(std::shared_ptr<const GgufModel> model,
                                          ModelConfig config) {
  return std::make_unique<GgufWeightSource>(std::move(model), std::move(config));
}

}  // namespace kvlab
