#include "common/quantizer/bits.h"

#include <bit>
#include <cmath>

namespace kvlab {

double GroupBits(const Codec& codec, int size, int bits) {
  const auto index_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(size - 1)));
  return static_cast<double>(size) * bits + Grids()[GridIndex(codec.grid)].side_bits +
         codec.dictionary_bits + codec.outliers * (kUnquantizedBits + index_bits);
}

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

int PackedBytes(const Codec& codec, int head_dim) {
  return static_cast<int>(codec.rate() * head_dim / 8 + 1e-9);
}

int64_t TableBytes(const Codec& codec, int head_dim) {
  int64_t vectors = codec.ledger == KeyGrouping::kKmeans ? codec.ledger_groups : 0;
  if (codec.basis == Basis::kOutput || codec.basis == Basis::kOscar) vectors += head_dim;
  if (codec.packed()) vectors += 2 * head_dim + 2 * codec.means + 1;
  return vectors * head_dim * int64_t{sizeof(float)};
}

double CodecBits(const Codec& codec, int head_dim) {
  if (!codec.quantizes()) return kUnquantizedBits;
  if (codec.packed()) return 8.0 * PackedBytes(codec, head_dim) / head_dim;
  // The setting `balance` adds fp16 scales that run across the groups: one for each token if a
  // group lies along a channel, and otherwise one for each channel in a block of tokens.
  const double crossing = codec.balance > 0 ? kUnquantizedBits : 0;
  if (codec.axis == Axis::kChannel) {
    return GroupBits(codec, codec.group, codec.bits) / codec.group + crossing / head_dim;
  }
  double bits = 0;
  for (const GroupExtent& group : GroupLayout(codec, head_dim)) {
    bits += GroupBits(codec, group.end - group.begin, group.bits);
  }
  return bits / head_dim + crossing / codec.block();
}

}  // namespace kvlab
