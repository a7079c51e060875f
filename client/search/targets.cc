#include "client/search/targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <sstream>

#include "client/search/solver.h"
#include "client/search/space.h"
#include "common/base/spelling.h"
#include "common/experiment/llama_cpp_order.h"
#include "common/experiment/quantizer_checks.h"

namespace kvlab {
namespace {

// A cache format, with its name in an inference engine and its number in the Catalog.
struct CacheType {
  std::string name;
  int number = 0;
};

bool HeadsDivideBy(const Catalog& catalog, int size) {
  return std::ranges::all_of(catalog.caches(), [&](const CacheShape& cache) {
    return cache.key_dim % size == 0 && cache.value_dim % size == 0;
  });
}

Codec FixedFormat(const char* grid) {
  const GridInfo& info = Grids()[GridIndex(grid)];
  return {.grid = grid, .bits = info.bits, .group = info.group};
}

// Returns one message, which starts with `need`, if `fits` rejects one of the model's head sizes.
std::vector<std::string> HeadsLack(const Catalog& catalog, std::string_view need,
                                   const std::function<bool(unsigned)>& fits) {
  for (const CacheShape& cache : catalog.caches()) {
    for (const int dim : {cache.key_dim, cache.value_dim}) {
      if (!fits(dim)) return {fmt::format("{}, and this model's is {}", need, dim)};
    }
  }
  return {};
}

std::vector<std::string> GgmlLeavesOut(const Catalog& catalog) {
  return HeadsLack(catalog, "Its quantized types need a head size that is a multiple of 32",
                   [](unsigned dim) { return dim % 32 == 0; });
}

// Returns f16 and the ggml types in `names`. If `width` is set, the types first apply a Hadamard
// rotation of that width, where 0 means the widest that divides the head size.
std::vector<CacheType> GgmlTypes(Catalog& catalog, Part side, std::optional<int> width,
                                 std::initializer_list<const char*> names) {
  std::vector<CacheType> types{{"f16"}};
  if (!GgmlLeavesOut(catalog).empty()) return types;
  for (const char* name : names) {
    Codec codec =
        std::string_view(name) == "q6_0" ? Codec{.grid = "signed", .bits = 6} : FixedFormat(name);
    if (width) codec.basis = Basis::kHadamard;
    codec.hadamard_width = width.value_or(0);
    codec.in_pairs =
        side == kKeysPart && LlamaCppPairsChannels(catalog.pricing().dimensions().family);
    types.push_back({name, catalog.Add({side, {codec}})});
  }
  return types;
}

char SideLetter(Part side) { return side == kKeysPart ? 'k' : 'v'; }

Option WholeSide(const Catalog& catalog, Part side, const CacheType& type) {
  return {InEveryLayer(catalog, side, type.number),
          fmt::format(" -ct{} {}", SideLetter(side), type.name)};
}

// llama.cpp's default build has kernels only for f16, q8_0 and q4_0, and only if keys and values
// have the same type.
Formats LlamaCppFormats(Catalog& catalog, int /*capability*/) {
  const auto types = [&](Part side) {
    std::optional<int> width;
    if (HeadsDivideBy(catalog, 64)) width = side == kKeysPart ? 0 : 64;
    return GgmlTypes(catalog, side, width, {"q8_0", "q4_0"});
  };
  const std::vector<CacheType> keys = types(kKeysPart);
  const std::vector<CacheType> values = types(kValuesPart);
  Formats formats{.left_out = GgmlLeavesOut(catalog)};
  for (size_t i = 0; i < keys.size(); ++i) {
    formats.knapsacks.push_back(
        {{{WholeSide(catalog, kKeysPart, keys[i])}, {WholeSide(catalog, kValuesPart, values[i])}},
         "-fa on"});
  }
  return formats;
}

// Returns how many tokens llama.cpp stores in a sliding-window layer. For Gemma and gpt-oss, that
// is the window plus one micro-batch, rounded up. For other models, it is the whole context.
int64_t LlamaCppWindowTokens(int64_t window, const std::string& family) {
  constexpr int64_t kMicroBatch = 512;
  constexpr int64_t kPadding = 256;
  if (!family.starts_with("gemma") && family != "gpt_oss") return INT64_MAX;
  return (window + kMicroBatch + kPadding - 1) / kPadding * kPadding;
}

// Returns `options`, plus variants of each in which the first few layers (or the last few, if
// `last` is set) use another of `types`.
std::vector<Option> WithOtherEnds(std::vector<Option> options, const Catalog& catalog, Part side,
                                  const std::vector<CacheType>& types, int layer_count, bool last) {
  const size_t given = options.size();
  for (size_t i = 0; i < given; ++i) {
    for (int count = 1; count <= layer_count / 2; count *= 2) {
      for (const CacheType& type : types) {
        Option option = options[i];
        for (int layer = 0; layer < catalog.layers(); ++layer) {
          const int index = catalog.caches()[layer].layer;
          if ((last ? layer_count - 1 - index : index) < count)
            option.assignment[layer][side] = type.number;
        }
        if (option.assignment == options[i].assignment) continue;
        option.flags += fmt::format(" -ct{}-{} {},{}", SideLetter(side), last ? "last" : "first",
                                    type.name, count);
        options.push_back(std::move(option));
      }
    }
  }
  return options;
}

// ik_llama.cpp runs any pair of key and value types on CUDA. q5_0 and q5_1 are left out, because
// they crash it in any layer that runs on the CPU.
Formats IkLlamaCppFormats(Catalog& catalog, int /*capability*/) {
  const int layer_count = catalog.pricing().dimensions().layer_count;
  const auto whole_head = [](const CacheShape& cache) {
    return std::has_single_bit(static_cast<unsigned>(cache.key_dim)) || cache.key_dim % 64 == 0;
  };
  Knapsack knapsack{.flags = "-fa on"};
  for (const Part side : kParts) {
    std::vector<Option>& group = knapsack.groups.emplace_back();
    for (const bool rotated : {false, true}) {
      if (rotated && !std::ranges::all_of(catalog.caches(), whole_head)) break;
      const std::vector<CacheType> types =
          GgmlTypes(catalog, side, rotated ? std::optional(0) : std::nullopt,
                    {"q8_0", "q6_0", "q4_1", "q4_0", "iq4_nl"});
      std::vector<Option> options;
      for (const CacheType& type : types) {
        if (rotated && type.number == 0) continue;  // ik_llama.cpp does not rotate f16 (number 0).
        options.push_back(WholeSide(catalog, side, type));
        if (rotated) options.back().flags += fmt::format(" -{}had", SideLetter(side));
      }
      for (const bool last : {false, true})
        options = WithOtherEnds(std::move(options), catalog, side, types, layer_count, last);
      std::ranges::move(options, std::back_inserter(group));
    }
  }
  return {{knapsack}, GgmlLeavesOut(catalog)};
}

int64_t WholeContext(int64_t /*window*/, const std::string& /*family*/) { return INT64_MAX; }

// vLLM rescales each dequantized key to its original norm. A fixed `gain` approximates that here.
Codec TurboQuantKeys(int bits) {
  if (bits == 8) return FixedFormat("fp8");
  return {.grid = "lloyd_max",
          .bits = bits,
          .group = kMaxGroup,
          .basis = Basis::kHadamard,
          .gain = bits == 3 ? 1.018 : 1.005};
}

// Returns the problem of choosing which layers use the vLLM cache type `type`, which `arm` models.
// vLLM always leaves the first and last `spared` layers unquantized, so they are not offered.
Knapsack VllmKnapsack(Catalog& catalog, std::string_view type, const Arm& arm, int spared) {
  const int layer_count = catalog.pricing().dimensions().layer_count;
  Knapsack knapsack{{}, fmt::format("--kv-cache-dtype {}", type), " --kv-cache-dtype-skip-layers"};
  for (int layer = 0; layer < catalog.layers(); ++layer) {
    const int index = catalog.caches()[layer].layer;
    if (index < spared || index >= layer_count - spared) continue;
    Assignment coded(catalog.layers());
    coded[layer] = {catalog.Add({kKeysPart, arm.keys}), catalog.Add({kValuesPart, arm.values})};
    knapsack.groups.push_back({{coded}, {Assignment(catalog.layers()), fmt::format(" {}", index)}});
  }
  return knapsack;
}

Formats VllmFormats(Catalog& catalog, int capability) {
  Formats formats{{Knapsack{.flags = "--kv-cache-dtype auto"}},
                  HeadsLack(catalog, "TurboQuant needs a head size that is a power of two",
                            [](unsigned dim) { return std::has_single_bit(dim); })};
  if (std::ranges::any_of(catalog.caches(), &CacheShape::window))
    formats.left_out.emplace_back("TurboQuant does not run on layers with a window");
  const bool turboquant = formats.left_out.empty();
  // Both fp8 formats need compute capability 8.9. On older GPUs, vLLM's Triton kernels refuse fp8,
  // and its turboquant_k8v4 format casts keys to a type whose largest value is 1.75.
  const bool fp8 = capability >= 89;
  if (!fp8) formats.left_out.emplace_back("fp8 and turboquant_k8v4 need an RTX 40 or H100 --card");
  const auto add_preset = [&](const std::string& type) {
    const std::vector<Arm> presets = PresetArms();
    formats.knapsacks.push_back(
        VllmKnapsack(catalog, type, *std::ranges::find(presets, "vllm-" + type, &Arm::name), 0));
  };
  if (fp8) add_preset("fp8");
  if (capability / 10 == 10 && HeadsDivideBy(catalog, 16)) add_preset("nvfp4");
  const bool hybrid = catalog.layers() < catalog.pricing().dimensions().layer_count;
  for (const auto& [name, key_bits, value_bits] :
       {std::tuple{"k8v4", 8, 4}, {"4bit_nc", 4, 4}, {"k3v4_nc", 3, 4}, {"3bit_nc", 3, 3}}) {
    if (!turboquant || (key_bits == 8 && !fp8)) continue;
    const Arm arm{.keys = {TurboQuantKeys(key_bits)},
                  .values = {{.grid = "zero_point", .bits = value_bits, .group = kMaxGroup}}};
    formats.knapsacks.push_back(
        VllmKnapsack(catalog, fmt::format("turboquant_{}", name), arm, hybrid ? 0 : 2));
  }
  return formats;
}

// Returns how many tokens vLLM stores in a sliding-window layer: the window, one chunk of the
// prompt (assuming --max-num-batched-tokens 2048), and one page of 16 tokens.
int64_t VllmWindowTokens(int64_t window, const std::string& /*family*/) {
  return window + 2048 + 16;
}

constexpr Target kTargets[] = {
    {"llama.cpp", LlamaCppFormats, LlamaCppWindowTokens, /*decodes_a_layer=*/true, 256,
     /*holds_keys_as_gguf=*/true},
    {"ik_llama.cpp", IkLlamaCppFormats, WholeContext, /*decodes_a_layer=*/true, 256,
     /*holds_keys_as_gguf=*/true},
    {"vllm", VllmFormats, VllmWindowTokens, /*decodes_a_layer=*/false, 16,
     /*holds_keys_as_gguf=*/false},
};

}  // namespace

std::span<const Target> Targets() { return kTargets; }

int CapabilityOf(const std::string& card) {
  // Each entry has a compute capability times ten (89 for 8.9), and the words in `card` that
  // indicate that capability.
  constexpr std::pair<int, const char*> kCapabilities[] = {
      {89, "8.9 ada 4050 4060 4070 4080 4090 l4 l40 l40s"},
      {80, "8.0 a30 a100 a800"},
      {86, "8.6 3050 3060 3070 3080 3090 a10 a10g a40 a2000 a4000 a4500 a5000 a6000"},
      {90, "9.0 h20 h100 h200 h800 gh200"},
      {100, "10.0 b100 b200 gb200"},
      {103, "10.3 b300 gb300"},
      {120, "12.0 5050 5060 5070 5080 5090"}};
  std::string spaced = " " + LowerAscii(card) + " ";
  for (const std::string_view filler : {"rtx", "ti ", "-", "_"}) {
    for (size_t at = 0; (at = spaced.find(filler)) != std::string::npos;)
      spaced.replace(at, filler.size(), " ");
  }
  for (const auto& [capability, names] : kCapabilities) {
    std::istringstream words(names);
    for (std::string word; words >> word;) {
      if (spaced.find(" " + word + " ") != std::string::npos) return capability;
    }
  }
  Refuse(
      "--card is {}; allowed: an NVIDIA card's name such as \"RTX 4090\" or H100, or its compute "
      "capability: 8.0, 8.6, 8.9, 9.0, 10.0, 10.3 or 12.0",
      Quoted(card));
}

}  // namespace kvlab
