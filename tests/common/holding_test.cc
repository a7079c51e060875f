// Planned bits against a cache that is counted token by token.
#include "common/quantizer/holding.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

namespace kvlab {
namespace {

constexpr int kHeldDim = 32;

bool IsRecent(const Keep& keep, int64_t token, int64_t query) {
  return query < (token / keep.block + 1) * keep.block - 1 + keep.recent;
}

struct DrawnSide {
  Quantizer quantizer;
  SpanSize span;
  std::vector<bool> pinned;
  std::vector<bool> dropped;

  // Whether the plan can know which tokens are pinned and dropped, and which blocks that frees.
  bool known() const {
    return quantizer.keep.attended == 0 &&
           (!span.dropped || (span.run_from && quantizer.codec.block() == 1));
  }

  double CountAt(int64_t query) const {
    const Codec& codec = quantizer.codec;
    const Keep& keep = quantizer.keep;
    // Every drawn codec that shares scales has one fp16 scale for each channel of a block.
    const double block_bits = codec.block() > 1 ? 16 : 0;
    const double low_bits = CodecBits(codec, kHeldDim) - block_bits / codec.block();
    std::set<int64_t> blocks;
    const bool evicted = span.dropped && query >= span.context;
    double bits = evicted ? static_cast<double>(span.context) / (2 * kHeldDim) : 0;
    for (int64_t token = std::max<int64_t>(query + 1 - span.held(), 0); token <= query; ++token) {
      const bool recent = IsRecent(keep, token, query);
      const bool gone = evicted && dropped[token];
      // Only a run of dropped tokens frees the scales of its blocks.
      if (!recent && token >= keep.sinks && !(gone && span.run_from))
        blocks.insert(token / codec.block());
      if (gone) continue;
      bits += recent || pinned[token] ? CodecBits(keep.high, kHeldDim) : low_bits;
      bits += keep.attended > 0 ? 1.0 / kHeldDim : 0;
    }
    bits += block_bits * static_cast<double>(blocks.size());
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
  if (const auto tokens = static_cast<int>(side.quantizer.keep.block); tokens > 1) {
    Codec& codec = side.quantizer.codec;
    const int together = tokens % 2 == 0 ? one_of(tokens, tokens / 2) : tokens;
    const int sharing = one_of(0, 1, 2);
    if (sharing == 1) codec.balance = together;
    if (sharing == 2) {
      codec.axis = Axis::kChannel;
      codec.group = together;
    }
  }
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

TEST(Holding, ABlockThatTheSlidingWindowCutsPaysForAllItsScales) {
  const Quantizer quantizer{{.grid = "zero_point", .bits = 2, .group = 32, .axis = Axis::kChannel},
                            {.high = {.grid = "signed", .bits = 4}, .block = 32}};
  const Holding holding = ExpectedHolding(quantizer, kHeldDim, {100, 200, 37});
  // Query 126 sees the low copies of tokens 90 to 95, and the high copies of the 31 after them.
  const double expected = (31 * 4.5 + 6 * 2 + 32) / 37;
  EXPECT_NEAR(holding.At(126), expected, 1e-12);
  EXPECT_NEAR(holding.Bits(), expected, 1e-12);
}

// Returns the size at each query of a cache that reads a token at a time and evicts as it goes. It
// spares its sinks and recent tokens for as long as it can, which makes it as large as it can be.
std::vector<double> CountRolling(const Quantizer& quantizer, const RollingEviction& rolling,
                                 int64_t length) {
  const Keep& keep = quantizer.keep;
  std::vector<int64_t> held;
  std::vector<double> sizes;
  double flags = 0;
  for (int64_t query = 0; query < length; ++query) {
    const auto high = [&](int64_t token) {
      return token < keep.sinks || IsRecent(keep, token, query);
    };
    if (query > 0 && query % rolling.every == 0) {
      flags = static_cast<double>(query);
      const auto share = std::max<int64_t>(static_cast<int64_t>(flags * (1 - rolling.ratio)), 1);
      while (std::ssize(held) > (rolling.tokens > 0 ? rolling.tokens : share)) {
        auto victim = std::ranges::find_if(held, [&](int64_t t) { return t >= keep.sinks; });
        if (victim == held.end()) --victim;
        held.erase(victim);
      }
    }
    held.push_back(query);
    double bits = flags / (2 * kHeldDim);
    for (const int64_t token : held)
      bits += CodecBits(high(token) ? keep.high : quantizer.codec, kHeldDim);
    sizes.push_back(bits / static_cast<double>(length));
  }
  return sizes;
}

TEST(Holding, ARollingEvictionIsExactUnlessItMustDropAHighTokenAndOtherwiseNeverTooLow) {
  std::mt19937 random(2);
  const auto below = [&](int end) { return static_cast<int64_t>(random() % end); };
  for (int trial = 0; trial < 400; ++trial) {
    SCOPED_TRACE(trial);
    const Quantizer quantizer{{.grid = "signed", .bits = 2},
                              {.high = {.grid = "signed", .bits = below(2) == 0 ? 2 : 6},
                               .recent = 6 * below(3),
                               .sinks = 3 * below(2),
                               .block = 1 + 4 * below(2)}};
    const Keep& keep = quantizer.keep;
    RollingEviction rolling{.every = 1 + below(40)};
    if (below(2) == 0) {
      rolling.tokens = 1 + below(60);
    } else {
      rolling.ratio = static_cast<double>(below(10)) / 10;
    }
    const int64_t context = 10 + below(80);
    const SpanSize span{.context = context, .length = context + 1 + below(60), .rolling = rolling};
    const Holding holding = ExpectedHolding(quantizer, kHeldDim, span);
    const std::vector<double> counted = CountRolling(quantizer, rolling, span.length);
    const int64_t most_high = keep.sinks + keep.recent + keep.block - 1;
    const bool exact = keep.high == quantizer.codec || rolling.Kept(rolling.every) >= most_high;
    double reading = 0;
    double scored = 0;
    for (int64_t query = 0; query < span.length; ++query) {
      const double planned = holding.At(query);
      ASSERT_GE(planned, counted[query] - 1e-12) << query;
      ASSERT_TRUE(!exact || planned <= counted[query] + 1e-12) << query;
      reading = std::max(reading, planned);
      if (query >= context - 1) scored = std::max(scored, planned);
    }
    EXPECT_NEAR(holding.Bits(), scored, 1e-12);
    EXPECT_NEAR(holding.ReadingBits(), reading, 1e-12);
  }
}

}  // namespace
}  // namespace kvlab
