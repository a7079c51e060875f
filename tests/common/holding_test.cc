// Planned bits against a cache that is counted token by token.
#include "common/quantizer/holding.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace kvlab {
namespace {

constexpr int kHeldDim = 32;

struct DrawnSide {
  Quantizer quantizer;
  SpanSize span;
  std::vector<bool> pinned;
  std::vector<bool> dropped;

  // Whether the plan can know which tokens are pinned and dropped.
  bool known() const { return quantizer.keep.attended == 0 && (!span.dropped || span.run_from); }

  double CountAt(int64_t query) const {
    const Keep& keep = quantizer.keep;
    const bool evicted = span.dropped && query >= span.context;
    double bits = evicted ? static_cast<double>(span.context) / (2 * kHeldDim) : 0;
    for (int64_t token = std::max<int64_t>(query + 1 - span.held(), 0); token <= query; ++token) {
      if (evicted && dropped[token]) continue;
      const bool high =
          pinned[token] || query < (token / keep.block + 1) * keep.block - 1 + keep.recent;
      bits += CodecBits(high ? keep.high : quantizer.codec, kHeldDim) +
              (keep.attended > 0 ? 1.0 / kHeldDim : 0);
    }
    return bits / static_cast<double>(span.held());
  }
};

DrawnSide DrawSide(int64_t context, int64_t length, std::mt19937& random) {
  const auto one_of = [&](auto first, auto... others) {
    return std::array{first, others...}[random() % (1 + sizeof...(others))];
  };
  DrawnSide side{{{.grid = "signed", .bits = one_of(2, 6)},
                  {.high = one_of(Codec{}, Codec{.grid = "signed", .bits = 4}),
                   .recent = one_of(0, 3, 40),
                   .sinks = one_of(0, 0, 5),
                   .attended = one_of(0.0, 0.0, 0.3),
                   .ranking = one_of(Ranking::kCausal, Ranking::kWholeRun),
                   .block = one_of(1, 1, 7, 16, 50)}},
                 {context, length, one_of(0, 0, 20)},
                 std::vector<bool>(length),
                 std::vector<bool>(length)};
  const auto mark_some = [&](std::vector<bool>& marks, int64_t first, int64_t among,
                             int64_t count) {
    std::fill_n(marks.begin() + first, count, true);
    std::shuffle(marks.begin() + first, marks.begin() + first + among, random);
  };
  const Keep& keep = side.quantizer.keep;
  const int64_t block = keep.ranking == Ranking::kCausal ? keep.block : length;
  for (int64_t first = 0; first + block <= length; first += block)
    mark_some(side.pinned, first, block, ShareOf(keep.attended, block));
  std::fill_n(side.pinned.begin(), keep.sinks, true);
  if (side.span.window > 0 || one_of(true, false)) return side;
  const auto dropped = static_cast<int64_t>(random() % (context - 4));
  side.span.dropped = dropped;
  if (one_of(true, false)) {
    side.span.run_from = 4;
    std::fill_n(side.dropped.begin() + 4, dropped, true);
  } else {
    mark_some(side.dropped, 0, context, dropped);
  }
  return side;
}

TEST(Holding, IsExactWhereItCanKnowTheTokensAndOtherwiseNeverTooLow) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    SCOPED_TRACE(trial);
    const auto context = static_cast<int64_t>(10 + random() % 80);
    const auto length = static_cast<int64_t>(context + 1 + random() % 60);
    const std::array sides{DrawSide(context, length, random), DrawSide(context, length, random)};
    const std::array holdings{ExpectedHolding(sides[0].quantizer, kHeldDim, sides[0].span),
                              ExpectedHolding(sides[1].quantizer, kHeldDim, sides[1].span, 3)};
    const auto tokens = static_cast<double>(sides[0].span.held());
    const double share = tokens / (tokens + 3.0 * static_cast<double>(sides[1].span.held()));
    double together = 0;
    double scored = 0;
    for (int64_t query = 0; query < length; ++query) {
      const double planned = holdings[0].At(query);
      const double counted = sides[0].CountAt(query);
      ASSERT_GE(planned, counted - 1e-12) << query;
      ASSERT_TRUE(!sides[0].known() || planned <= counted + 1e-12) << query;
      together = std::max(together, share * planned + (1 - share) * holdings[1].At(query));
      if (query >= context - (sides[0].span.dropped ? 0 : 1)) scored = std::max(scored, planned);
    }
    EXPECT_NEAR(holdings[0].Bits(), scored, 1e-12);
    EXPECT_NEAR(Holding::Peak(holdings, 0), together, 1e-12);
  }
}

}  // namespace
}  // namespace kvlab
