#include "common/quantizer/bits.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/quantizer/window.h"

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
  // Balancing adds a scale for each line across the groups.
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

// The cache grows until a block leaves the window, and is larger before each such drop than before
// the last one. So it peaks at the last query, or just before the last drop.
double PeakBits(const Keep& keep, int head_dim, const SpanSize& span, double high_bits,
                double low_bits, const std::function<double(int64_t edge)>& unpinned) {
  const Window window{keep.recent, keep.block};
  const auto length = static_cast<double>(span.length);
  const double pin_flag = keep.attended > 0 ? 1.0 / head_dim : 0.0;
  if (span.window > 0 && span.window < span.length) {
    if (!keep.active()) return low_bits;
    // Pinned tokens leave the model's window too, so any query may have the peak.
    double peak = 0;
    for (int64_t query = std::max<int64_t>(span.context - 1, 0); query < span.length; ++query) {
      const int64_t first = std::max<int64_t>(query + 1 - span.window, 0);
      const auto held = static_cast<double>(query + 1 - first);
      const double low = unpinned(std::max(window.First(query), first)) - unpinned(first);
      peak = std::max(peak, (held - low) * high_bits + low * low_bits + held * pin_flag);
    }
    return peak / static_cast<double>(span.window);
  }
  const double kept_flags =
      span.dropped ? static_cast<double>(span.context) / (2.0 * head_dim * length) : 0;
  const auto bits_at = [&](int64_t query) {
    const double held = static_cast<double>(query + 1 - span.dropped.value_or(0)) / length;
    const double low = unpinned(window.First(query)) / length;
    return (held - low) * high_bits + low * low_bits + held * pin_flag + kept_flags;
  };
  const int64_t last = span.length - 1;
  const int64_t edge = window.First(last);
  const int64_t before_drop = edge > 0 ? window.Leaves(edge - 1) - 1 : -1;
  const bool counts = before_drop >= std::max<int64_t>(span.context - (span.dropped ? 0 : 1), 0);
  return std::max(bits_at(last), counts ? bits_at(before_drop) : 0);
}

double StrandedBits(const Codec& codec, const SpanSize& span) {
  if (!span.dropped || codec.block() == 1) return 0;
  const double shared = codec.axis == Axis::kChannel
                            ? GroupBits(codec, codec.group, 0) / codec.group
                            : double{kUnquantizedBits} / codec.balance;
  const int64_t stranded =
      span.dropped_in_a_run ? std::min<int64_t>(*span.dropped, 2 * codec.block()) : *span.dropped;
  return shared * static_cast<double>(stranded) / static_cast<double>(span.length);
}

double ExpectedBits(const Quantizer& quantizer, int head_dim, const SpanSize& span) {
  const Keep& keep = quantizer.keep;
  const int64_t ranked = keep.ranking == Ranking::kCausal ? keep.block : span.length;
  // Under a model's window, the scored queries give all their attention to the last tokens.
  const bool late = keep.ranking == Ranking::kScored && span.window > 0;
  const int64_t among = late ? std::min(ranked, span.length - span.context + span.window) : ranked;
  const double attended = std::min(
      1.0, static_cast<double>(ShareOf(keep.attended, ranked)) / static_cast<double>(among));
  const double dropped = static_cast<double>(span.dropped.value_or(0)) /
                         static_cast<double>(std::max<int64_t>(span.context, 1));
  const auto unpinned = [&](int64_t edge) {
    const auto past_sinks = [&](int64_t end) {
      return static_cast<double>(std::max<int64_t>(end - keep.sinks, 0));
    };
    return (past_sinks(edge) - dropped * past_sinks(std::min(edge, span.context))) * (1 - attended);
  };
  return PeakBits(keep, head_dim, span, CodecBits(keep.high, head_dim),
                  CodecBits(quantizer.codec, head_dim), unpinned) +
         StrandedBits(quantizer.codec, span);
}

}  // namespace kvlab
