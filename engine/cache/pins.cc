#include "engine/cache/pins.h"

#include <algorithm>
#include <numeric>

#include "common/quantizer/bits.h"

namespace kvlab {

std::vector<int32_t> ChoosePins(const Keep& keep, int64_t length,
                                std::span<const double> received) {
  std::vector<bool> pinned(length);
  std::fill_n(pinned.begin(), std::min(keep.sinks, length), true);
  if (keep.attended > 0) {
    const int64_t block = keep.ranking == Ranking::kCausal ? keep.block : length;
    const int64_t quota = ShareOf(keep.attended, block);
    std::vector<int32_t> ranked(std::min(block, length));
    for (int64_t first = 0; first + block <= length; first += block) {
      std::iota(ranked.begin(), ranked.end(), static_cast<int32_t>(first));
      std::ranges::stable_sort(ranked, std::greater(),
                               [&](int32_t token) { return received[token]; });
      for (int64_t place = 0; place < quota; ++place) pinned[ranked[place]] = true;
    }
  }
  std::vector<int32_t> pins;
  for (int32_t token = 0; token < length; ++token) {
    if (pinned[token]) pins.push_back(token);
  }
  return pins;
}

std::vector<double> UnpinnedBefore(const std::vector<std::vector<int32_t>>& pins, int64_t length) {
  std::vector<double> counts(length + 1);
  for (const std::vector<int32_t>& head : pins) {
    for (const int32_t token : head) ++counts[token + 1];
  }
  const auto heads = static_cast<double>(std::max<size_t>(pins.size(), 1));
  double pinned = 0;
  for (int64_t edge = 0; edge <= length; ++edge) {
    pinned += counts[edge];
    counts[edge] = static_cast<double>(edge) - pinned / heads;
  }
  return counts;
}

}  // namespace kvlab
