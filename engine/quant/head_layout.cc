#include "engine/quant/head_layout.h"

#include <array>
#include <bit>
#include <numeric>

#include "common/base/error.h"
#include "engine/quant/grid_tables.h"
#include "engine/quant/trellis.h"

namespace kvlab {

LevelCurve CurveOf(int width, bool trellis) {
  constexpr std::array<LevelCurve, 9> kTrellis{{{},
                                                {1.44F, 0.16F, 0.312},
                                                {1.50F, 0.38F, 0.0885},
                                                {1.54F, 0.47F, 0.0242},
                                                {1.56F, 0.53F, 6.38e-3},
                                                {1.54F, 0.57F, 1.67e-3},
                                                {1.52F, 0.60F, 4.31e-4},
                                                {1.48F, 0.66F, 1.12e-4},
                                                {1.52F, 0.67F, 2.85e-5}}};
  constexpr std::array<LevelCurve, 9> kScalar{{{},
                                               {1.56F, 0.11F, 0.361},
                                               {1.88F, 0.11F, 0.118},
                                               {1.94F, 0.27F, 0.0348},
                                               {1.96F, 0.36F, 9.57e-3},
                                               {2.04F, 0.41F, 2.53e-3},
                                               {2.04F, 0.45F, 6.64e-4},
                                               {2.00F, 0.50F, 1.74e-4},
                                               {2.04F, 0.54F, 4.56e-5}}};
  return (trellis ? kTrellis : kScalar).at(width);
}

HeadLayout ExactLayout(int dim, bool bf16) {
  return {{bf16 ? Packing::kBf16 : Packing::kFp16, dim, dim, kUnquantizedBits * dim}};
}

HeadLayout TrellisLayout(std::span<const int> widths, std::span<const double> weights, int means,
                         bool trellis, bool signs) {
  HeadLayout layout{{Packing::kTrellis, static_cast<int>(widths.size())}};
  HeadFormat& format = layout.format;
  format.trellis = {.trellis = trellis, .signs = signs};
  for (size_t j = 0; j < widths.size() && widths[j] > 0; ++j) {
    const LevelCurve curve = CurveOf(widths[j], trellis);
    layout.columns.push_back({widths[j], static_cast<float>(weights[j]), curve.slope, curve.bend});
  }
  format.columns = static_cast<int>(layout.columns.size());
  format.tile_words = 8;
  layout.magnitudes.resize(2 << kWidestCode);
  for (int width = 1; width <= kWidestCode; ++width) {
    format.trellis.planes[width - 1] = format.tile_words;
    for (const int own : widths) format.tile_words += own >= width ? 1 : 0;
    const LevelCurve curve = CurveOf(width, trellis);
    const trellis::Levels levels({width, 0, curve.slope, curve.bend}, trellis);
    const int count = 1 << (trellis ? width : width - 1);
    for (int i = count; i < 2 * count; ++i) layout.magnitudes[i] = levels.At(static_cast<float>(i));
  }
  // Each token's vector gets one of these scales. They are densest near 1, and all lie between
  // about 1/24 and 32.
  const unsigned count = 256 / std::max(means, 1);
  format.trellis.scale_bits = std::countr_zero(count);
  for (unsigned i = 0; i < count; ++i) {
    const double u = (2.0 * i + 1) / count - 1;
    layout.scales.push_back(static_cast<float>(std::exp2(0.2 + 1.6 * u + 3.2 * u * u * u)));
  }
  return layout;
}

HeadLayout GroupsLayout(const Codec& codec, int dim, std::vector<float> dictionary) {
  const std::optional<GridTables> tables = TablesOfGrid(codec.grid);
  if (!tables) Fail(ErrorKind::kInternal, "the grid {} cannot be packed", codec.grid);
  const GridInfo grid = GridNamed(codec.grid);
  HeadLayout layout{{Packing::kGroups, dim, dim}, std::max(codec.block(), kTileTokens)};
  layout.levels = grid.levels == Levels::kNone ? tables->levels : dictionary;
  layout.scales = grid.levels == Levels::kNone && !dictionary.empty() ? dictionary : tables->scales;
  layout.dictionary = std::move(dictionary);
  layout.format.groups = {.coding = {GridIndex(codec.grid), codec.outliers},
                          .by_channel = codec.axis == Axis::kChannel,
                          .balanced = codec.balance > 0,
                          .kind = grid.scale,
                          .side_bits = grid.side_bits + codec.dictionary_bits};
  const int balance_bits = codec.balance > 0 ? kUnquantizedBits : 0;
  int shared_bits = balance_bits;
  if (codec.axis == Axis::kChannel) {
    layout.groups = {{0, codec.group, codec.bits}};
    layout.format.tile_words = dim * codec.bits + balance_bits;
    shared_bits = static_cast<int>(GroupBits(codec, codec.group, 0));
  } else {
    layout.groups = GroupLayout(codec, dim);
    for (const auto& [begin, end, bits] : layout.groups)
      layout.format.tile_words += static_cast<int>(GroupBits(codec, end - begin, bits));
  }
  layout.shared_words = (dim * shared_bits + 31) / 32;
  return layout;
}

PackedPages PlaceFormats(std::span<const HeadLayout> heads, const PutOnDevice& put) {
  const auto place = [&]<typename T>(const std::vector<T>& array) {
    const auto bytes = static_cast<int64_t>(array.size() * sizeof(T));
    return static_cast<const T*>(bytes > 0 ? put(array.data(), bytes) : nullptr);
  };
  PackedPages pages{nullptr, static_cast<int>(heads.size()), heads[0].format.dim, heads[0].block};
  pages.grouped = heads[0].format.packing == Packing::kGroups;
  std::vector<HeadFormat> formats;
  for (const HeadLayout& head : heads) {
    HeadFormat& format = formats.emplace_back(head.format);
    format.offset = pages.block_words;
    pages.block_words += head.block / kTileTokens * format.tile_words + head.shared_words;
    format.trellis.columns = place(head.columns);
    format.trellis.scales = format.groups.scales = place(head.scales);
    format.trellis.magnitudes = place(head.magnitudes);
    format.groups.scale_count = static_cast<int>(head.scales.size());
    format.groups.levels = place(head.levels);
    Coding& coding = format.groups.coding;
    coding = {coding.grid,
              coding.outliers,
              place(head.groups),
              static_cast<int>(head.groups.size()),
              place(head.dictionary),
              static_cast<int>(head.dictionary.size())};
    format.forth = place(head.forth);
    format.back = place(head.back);
    // The mean m nearest to x, by the distance (x - m)'H(x - m), is the one with the largest x'Hm -
    // m'Hm / 2, where H is the fitted matrix that weights errors. For each mean, `choosers` holds
    // the vector Hm, and `offsets` holds -m'Hm / 2.
    std::vector<float> offsets;
    for (size_t i = 0; i < head.means.size(); i += format.dim) {
      const float* mean = &head.means[i];
      offsets.push_back(std::inner_product(mean, mean + format.dim, &head.choosers[i], 0.0F) / -2);
    }
    format.mean_count = static_cast<int>(offsets.size());
    format.means = place(head.means);
    format.choosers = place(head.choosers);
    format.offsets = place(offsets);
    format.pairs = static_cast<int>(head.frequencies.size());
    format.frequencies = place(head.frequencies);
  }
  pages.formats = place(formats);
  return pages;
}

}  // namespace kvlab
