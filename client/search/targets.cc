#include "client/search/targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "common/experiment/quantizer_checks.h"

namespace kvlab {
namespace {

// An engine's name for a format, and its number in the catalog.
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

// ggml's types, f16 first. `width` is Codec::hadamard_width, if they are rotated.
std::vector<CacheType> GgmlTypes(Catalog& catalog, Part side, std::optional<int> width,
                                 bool with_q6) {
  std::vector<CacheType> types{{"f16"}};
  if (!HeadsDivideBy(catalog, 32)) return types;
  const auto add = [&](const char* name, Codec codec) {
    if (width) codec.basis = Basis::kHadamard;
    codec.hadamard_width = width.value_or(0);
    types.push_back({name, catalog.Add({side, {codec}})});
  };
  for (const char* grid : {"q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"})
    add(grid, FixedFormat(grid));
  if (with_q6) add("q6_0", {.grid = "signed", .bits = 6});
  return types;
}

char SideLetter(Part side) { return side == kKeysPart ? 'k' : 'v'; }

Option WholeSide(const Catalog& catalog, Part side, const CacheType& type) {
  return {InEveryLayer(catalog, side, type.number),
          fmt::format(" -ct{} {}", SideLetter(side), type.name)};
}

std::vector<Menu> LlamaCppMenus(Catalog& catalog, int /*layer_count*/) {
  Menu menu{.flags = "-fa on"};
  for (const Part side : kSideParts) {
    std::optional<int> width;
    if (HeadsDivideBy(catalog, 64)) width = side == kKeysPart ? 0 : 64;
    std::vector<Option>& slot = menu.slots.emplace_back();
    for (const CacheType& type : GgmlTypes(catalog, side, width, /*with_q6=*/false))
      slot.push_back(WholeSide(catalog, side, type));
  }
  return {menu};
}

// Each of `options`, and each with another type in some of the model's first or last layers.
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

std::vector<Menu> IkLlamaCppMenus(Catalog& catalog, int layer_count) {
  const auto whole_head = [](const CacheShape& cache) {
    return std::has_single_bit(static_cast<unsigned>(cache.key_dim)) || cache.key_dim % 64 == 0;
  };
  Menu menu{.flags = "-fa on"};
  for (const Part side : kSideParts) {
    std::vector<Option>& slot = menu.slots.emplace_back();
    for (const bool rotated : {false, true}) {
      if (rotated && !std::ranges::all_of(catalog.caches(), whole_head)) break;
      const std::vector<CacheType> types =
          GgmlTypes(catalog, side, rotated ? std::optional(0) : std::nullopt, /*with_q6=*/true);
      std::vector<Option> options;
      for (const CacheType& type : types) {
        if (rotated && type.number == 0) continue;  // It would turn the rotation off.
        options.push_back(WholeSide(catalog, side, type));
        if (rotated) options.back().flags += fmt::format(" -{}had", SideLetter(side));
      }
      for (const bool last : {false, true})
        options = WithOtherEnds(std::move(options), catalog, side, types, layer_count, last);
      std::ranges::move(options, std::back_inserter(slot));
    }
  }
  return {menu};
}

// vLLM restores each decoded key's length. A gain does that for the mean key.
Codec TurboQuantKeys(int bits) {
  if (bits == 8) return FixedFormat("fp8");
  return {.grid = "lloyd_max",
          .bits = bits,
          .group = kMaxGroup,
          .basis = Basis::kHadamard,
          .gain = bits == 3 ? 1.018 : 1.005};
}

std::vector<Menu> VllmMenus(Catalog& catalog, int layer_count) {
  std::vector<Menu> menus;
  // `spared` layers at each end stay exact, whatever the flags say.
  const auto add = [&](std::string_view type, const Codec& keys, const Codec& values, int spared) {
    Menu menu{{}, fmt::format("--kv-cache-dtype {}", type), " --kv-cache-dtype-skip-layers"};
    for (int layer = 0; layer < catalog.layers(); ++layer) {
      const int index = catalog.caches()[layer].layer;
      if (index < spared || index >= layer_count - spared) continue;
      Assignment coded(catalog.layers());
      coded[layer] = {catalog.Add({kKeysPart, {keys}}), catalog.Add({kValuesPart, {values}})};
      menu.slots.push_back({{coded}, {Assignment(catalog.layers()), fmt::format(" {}", index)}});
    }
    menus.push_back(std::move(menu));
  };
  add("fp8", FixedFormat("fp8"), FixedFormat("fp8"), 0);
  if (HeadsDivideBy(catalog, 16)) add("nvfp4", FixedFormat("nvfp4"), FixedFormat("nvfp4"), 0);
  const auto suits_turboquant = [](const CacheShape& cache) {
    return cache.window == 0 && std::has_single_bit(static_cast<unsigned>(cache.key_dim));
  };
  if (!std::ranges::all_of(catalog.caches(), suits_turboquant)) return menus;
  const bool hybrid = catalog.layers() < layer_count;
  for (const auto& [name, key_bits, value_bits] :
       {std::tuple{"k8v4", 8, 4}, {"4bit_nc", 4, 4}, {"k3v4_nc", 3, 4}, {"3bit_nc", 3, 3}}) {
    add(fmt::format("turboquant_{}", name), TurboQuantKeys(key_bits),
        {.grid = "zero_point", .bits = value_bits, .group = kMaxGroup}, hybrid ? 0 : 2);
  }
  return menus;
}

constexpr const char* kGgmlCaveat =
    "On CUDA, types other than f16, q8_0 or q4_0 on both sides may need a build with "
    "GGML_CUDA_FA_ALL_QUANTS, and iq4_nl may have no kernel";

constexpr Target kTargets[] = {
    {"llama.cpp", LlamaCppMenus, kGgmlCaveat},
    {"ik_llama.cpp", IkLlamaCppMenus, kGgmlCaveat},
    {"vllm", VllmMenus,
     "nvfp4 needs a Blackwell card, and the figures take a checkpoint's cache scales to be 1"},
};

}  // namespace

std::span<const Target> Targets() { return kTargets; }

}  // namespace kvlab
