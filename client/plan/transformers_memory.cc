#include "client/plan/transformers_memory.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/error.h"
#include "engine/checkpoint/weights.h"
#include "engine/model/decoder.h"

namespace kvlab {
namespace {

// The bytes of a quantized weight, with its share of the scales. FP8 usually has an fp32 scale for
// each block of 128 by 128.
constexpr double kNf4Bytes = 0.5 + 4.0 / kNf4Block;
constexpr double kMxfp4Bytes = 0.5 + 1.0 / kMxfp4Block;
constexpr double kFp8Bytes = 1 + 4.0 / (128 * 128);

// transformers computes the delta rule of Qwen3.5's recurrent layers in chunks of this many tokens.
constexpr double kDeltaChunk = 64;
// An RMSNorm holds up to three fp32 copies of its input.
constexpr double kNormBytes = 12;
// generate() holds a few int64 arrays of ids, positions and masks for the whole sequence.
constexpr double kBytesPerPosition = 96;
// Sampling makes several fp32 copies of the last token's logits, and sorts them.
constexpr double kBytesPerLogit = 32;

// Stands in for a checkpoint, and counts the weights that the model asks for.
class WeightCounter final : public WeightSource {
 public:
  struct Count {
    double all = 0;
    double largest = 0;  // The number of weights in the largest matrix.
  };

  explicit WeightCounter(const ModelConfig& config) : config_(config) {}

  const ModelConfig& config() const override { return config_; }

  StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    // Count a tensor outside the layers only once. A model that ties its output head to its
    // embeddings asks for the same tensor twice.
    if (name.starts_with("layers.") || counted_.emplace(name, part.index).second) {
      Count& count = cols == 1 ? plain : CountOfMatrix(name);
      count.all += static_cast<double>(rows * cols);
      count.largest = std::max(count.largest, static_cast<double>(rows * cols));
    }
    return {.rows = rows, .cols = cols, .decoder = &zeros_};
  }

  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    return Tensor(name, rows, cols, part);
  }

  Count linear;   // The weights of nn.Linear modules, except the output head.
  Count experts;  // Those of routed experts, which transformers stacks in plain parameters.
  Count plain;    // All others, which are never quantized.

 private:
  Count& CountOfMatrix(const std::string& name) {
    if (name.find(".experts.") != std::string::npos) return experts;
    for (const char* module :
         {"embed_tokens", "lm_head.", ".conv1d.", ".mlp.gate.", ".mlp.router."}) {
      if (name.find(module) != std::string::npos) return plain;
    }
    return linear;
  }

  const ModelConfig& config_;
  std::set<std::pair<std::string, int>> counted_;
  RowDecoder zeros_ = [](int64_t /*row*/, float* /*out*/) {};
};

double ConvolvedChannels(const DeltaNetSpec& net) {
  return 2.0 * net.key_heads * net.key_dim + 1.0 * net.value_heads * net.value_dim;
}

double DeltaStateBytes(const DeltaNetSpec& net) {
  return 4.0 * net.value_heads * net.key_dim * net.value_dim;
}

// The next four functions return the peak size of one module's temporary tensors, in bytes per
// token. A mixer is a layer's attention or recurrent module. `number` is the bytes per activation.
double MixerBytes(const AttentionSpec& spec, double number) {
  const double per_query =
      (spec.qk_norm ? kNormBytes + number : 5 * number) + (spec.gate ? number : 0);
  return spec.head_dim * (spec.heads * per_query + spec.kv_heads * 4 * number);
}

// Without the package flash-linear-attention, the delta rule holds fp32 copies of the queries, keys
// and values at several stages, and three square matrices for each chunk.
double MixerBytes(const DeltaNetSpec& net, double number) {
  const double per_head = 4 * (6 * net.key_dim + 4 * net.value_dim + 3 * kDeltaChunk) +
                          2 * number * (net.key_dim + net.value_dim);
  return net.value_heads * per_head + number * ConvolvedChannels(net);
}

double MlpBytes(const MlpSpec& spec, double number) {
  return number * spec.width * (spec.fused ? 4 : 3);
}

// Each token is copied for each expert that it is routed to. gpt-oss, whose experts have biases,
// needs more, because it also gathers those biases and clamps the activations.
double ExpertsBytes(const ExpertsSpec& spec, int hidden, double number) {
  const double per_expert = spec.bias ? std::max(5 * hidden + spec.width, hidden + 9 * spec.width)
                                      : std::max(4 * hidden + spec.width, hidden + 4 * spec.width);
  constexpr double kIndexBytes = 64;
  return spec.chosen * (number * per_expert + kIndexBytes) + kNormBytes * spec.count +
         number * 3 * spec.shared_width;
}

}  // namespace

LoadedWeights WeightsInTransformers(const ModelConfig& config, Weights weights) {
  WeightCounter counter(config);
  CheckTensors(counter);
  const bool nf4 = weights == Weights::kNf4 && config.quant_method.empty();
  LoadedWeights loaded{.number_bytes = nf4 ? 2 : static_cast<double>(config.declared_weight_bytes)};
  double linear = loaded.number_bytes;
  double experts = loaded.number_bytes;
  if (nf4) {
    loaded.format = "NF4";
    linear = kNf4Bytes;
    if (counter.experts.all > 0)
      loaded.notes.emplace_back("The experts count at 16 bits, since bitsandbytes skips them");
  } else if (config.quant_method == "fp8") {
    loaded.format = "FP8";
    linear = experts = kFp8Bytes;
    loaded.notes.emplace_back(
        "Below compute capability 8.9, transformers loads FP8 weights at 16 bits, which takes "
        "more");
  } else if (config.quant_method == "mxfp4") {
    loaded.format = "MXFP4";
    experts = kMxfp4Bytes;
    loaded.notes.emplace_back(
        "Without Triton's kernels, transformers loads MXFP4 weights at 16 bits, which takes more");
  } else if (!config.quant_method.empty()) {
    // The size of such weights depends on which modules are quantized, and on the package that
    // loads them.
    Refuse(
        "--card-gib cannot estimate the memory that transformers takes for weights stored as {}; "
        "budget the cache alone, as with kvctl search --cache-gib, or estimate the unquantized "
        "model with --weights nf4",
        config.quant_method);
  } else {
    loaded.format = fmt::format("{} bits", 8 * config.declared_weight_bytes);
  }
  if (weights == Weights::kNf4 && !nf4)
    loaded.notes.emplace_back("No weight counts as NF4, since the model is already quantized");
  loaded.bytes = counter.plain.all * loaded.number_bytes + counter.linear.all * linear +
                 counter.experts.all * experts;
  if (nf4) loaded.dequantized_bytes = counter.linear.largest * loaded.number_bytes;
  return loaded;
}

double RecurrentStateBytes(const ModelConfig& config, double number_bytes) {
  double bytes = 0;
  for (const LayerSpec& layer : config.layers) {
    if (const auto* net = std::get_if<DeltaNetSpec>(&layer.mixer))
      bytes += DeltaStateBytes(*net) + ConvolvedChannels(*net) * net->conv_taps * number_bytes;
  }
  return bytes;
}

double ActivationBytes(const ModelConfig& config, double number_bytes, int64_t piece,
                       int64_t tokens) {
  // `held`, `rope` and `largest` are in bytes per token. `held` counts four copies of the residual
  // stream, and Gemma 4's per-layer inputs and shared keys and values. `rope` counts RoPE's cosines
  // and sines. Both last for the whole pass. Modules run one after another, so `largest` counts the
  // temporary tensors of only the module that needs the most.
  const double layer_inputs = 1.0 * config.layer_count() * config.layer_input_width;
  double held = number_bytes * (4 * config.hidden + layer_inputs);
  double rope = 0;
  double largest = std::max(kNormBytes * config.hidden, (kNormBytes + number_bytes) * layer_inputs);
  double states = 0;
  for (const LayerSpec& layer : config.layers) {
    const auto mixer = [&](const auto& spec) { return MixerBytes(spec, number_bytes); };
    largest = std::max(
        {largest, std::visit(mixer, layer.mixer), MlpBytes(layer.feed_forward, number_bytes),
         layer.experts ? ExpertsBytes(*layer.experts, config.hidden, number_bytes) : 0});
    if (const AttentionSpec* spec = layer.attention()) {
      rope = std::max(rope, 4 * number_bytes * spec->head_dim);
      if (spec->shares_kv) held += 2 * number_bytes * spec->kv_heads * spec->head_dim;
    } else {
      states = 4 * DeltaStateBytes(std::get<DeltaNetSpec>(layer.mixer));  // Temporary copies.
    }
  }
  const double padded = std::ceil(static_cast<double>(piece) / kDeltaChunk) * kDeltaChunk;
  const auto vocab = static_cast<double>(config.vocab);
  // generate() reads the prompt in pieces of `piece` tokens. While it reads one, it still holds the
  // logits of the previous piece's last token.
  const double reading = padded * (held + rope + largest) + states + number_bytes * vocab;
  return std::max(reading, kBytesPerLogit * vocab) +
         kBytesPerPosition * static_cast<double>(tokens);
}

}  // namespace kvlab
