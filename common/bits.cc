#include "common/bits.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/window.h"

namespace kvlab {
namespace {

constexpr int kUnquantizedBits = 16;

double GroupBits(const Codec& codec, int size, int bits) {
  const auto index_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(size - 1)));
  return static_cast<double>(size) * bits + Grids()[GridIndex(codec.grid)].side_bits +
         codec.dictionary_bits + codec.outliers * (kUnquantizedBits + index_bits);
}

}  // namespace

int64_t ShareOf(double share, int64_t count) {
  return static_cast<int64_t>(std::floor(share * static_cast<double>(count) + 0.5));
}

std::vector<GroupExtent> GroupLayout(const Codec& codec, int head_dim) {
  const auto boosted = static_cast<int>(ShareOf(codec.boost, head_dim));
  std::vector<GroupExtent> groups;
  if (boosted > 0) groups.push_back({0, boosted, codec.boost_bits});
  const int rest = head_dim - boosted;
  const int count = rest == 0 ? 0 : (rest - 1) / codec.group + 1;
  for (int i = 0; i < count; ++i) {
    groups.push_back({boosted + rest * i / count, boosted + rest * (i + 1) / count, codec.bits});
  }
  return groups;
}

double CodecBits(const Codec& codec, int head_dim) {
  if (!codec.quantizes()) return kUnquantizedBits;
  if (codec.axis == Axis::kChannel) return GroupBits(codec, codec.group, codec.bits) / codec.group;
  double bits = 0;
  for (const GroupExtent& group : GroupLayout(codec, head_dim)) {
    bits += GroupBits(codec, group.end - group.begin, group.bits);
  }
  return bits / head_dim;
}

double QuantizerBits(const Quantizer& quantizer, int head_dim, double high_share) {
  return MixedBits(quantizer.keep, head_dim, high_share, CodecBits(quantizer.keep.high, head_dim),
                   CodecBits(quantizer.codec, head_dim));
}

double MixedBits(const Keep& keep, int head_dim, double high_share, double high_bits,
                 double low_bits) {
  const double pin_flag = keep.attended > 0 ? 1.0 / head_dim : 0.0;
  return high_share * high_bits + (1 - high_share) * low_bits + pin_flag;
}

double ExpectedBits(const Quantizer& quantizer, int head_dim, int64_t length) {
  const Keep& keep = quantizer.keep;
  const int64_t left_window = Window{keep.recent, keep.block}.First(length - 1);
  const auto unpinned = static_cast<double>(std::max<int64_t>(left_window - keep.sinks, 0));
  const int64_t ranked = keep.ranking == Ranking::kCausal ? keep.block : length;
  const double attended =
      static_cast<double>(ShareOf(keep.attended, ranked)) / static_cast<double>(ranked);
  const double low_share = unpinned * (1 - attended) / static_cast<double>(length);
  return QuantizerBits(quantizer, head_dim, 1 - low_share);
}

}  // namespace kvlab
