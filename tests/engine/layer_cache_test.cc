// A cache by itself, with no model, pass or job.

#include "engine/cache/layer_cache.h"

#include <gmock/gmock.h>

#include <random>

#include "common/experiment/arm_bits.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/eval/arm_tally.h"
#include "engine/probes/attention_errors.h"

namespace kvlab {
namespace {

class LayerCacheTest : public testing::Test {
 protected:
  static constexpr int64_t kTokens = 40;
  static constexpr int64_t kContext = 30;
  static constexpr int kHeads = 2;

  Arena NewArena(int64_t bytes) {
    return {buffers_.emplace_back(backend_->Allocate(bytes, Place::kDevice)).get(), bytes};
  }

  Heads Random(int dim) {
    const Matrix x = NewArena(1 << 16).TakeMatrix(Type::kF32, kTokens, kHeads * dim);
    std::vector<float> values(x.rows * x.cols);
    for (float& value : values) value = std::normal_distribution<float>()(random_);
    UploadFloats(*backend_, values, x);
    return AsHeads(x, kHeads);
  }

  LayerCache NewCache() { return {device_, NewArena(LayerCache::BytesToHold(shape_)), shape_}; }

  void Append(LayerCache& cache, const TokenRange& tokens) const {
    Append(cache, keys_.Tokens(tokens.begin, tokens.size()),
           values_.Tokens(tokens.begin, tokens.size()));
  }

  void Append(LayerCache& cache, const Heads& keys, const Heads& values) const {
    const auto [new_keys, new_values] = cache.Append(keys.tokens);
    backend_->Convert(keys, 1, new_keys);
    backend_->Convert(values, 1, new_values);
  }

  // 0 bits leave a part exact. StreamingLLM drops `dropped` tokens.
  void Compress(LayerCache& cache, int key_bits, int value_bits, int64_t dropped = 0) {
    CacheFormat format{.fitted = {{}, {}}, .span = {kContext, kTokens}};
    for (const int bits : {key_bits, value_bits})
      format.quantizers.push_back({bits > 0 ? Codec{.grid = "signed", .bits = bits} : Codec{}});
    if (dropped > 0) {
      format.eviction.emplace();
      format.span.dropped = dropped;
    }
    cache.Compress(format, {}, NewArena(LayerCache::BytesToCompress(shape_, format)));
  }

  std::vector<float> Attend(const CacheView& cache, int64_t query) {
    Arena arena = NewArena(1 << 12);
    const Matrix out = arena.TakeMatrix(Type::kF32, 1, kHeads * 32);
    cache.Attend({queries_.Tokens(query, 1), query}, AsHeads(out, kHeads),
                 arena.Take<float>(kHeads));
    return DownloadFloats(*backend_, out);
  }

  std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  DeviceContext device_{*backend_, [] {}};
  std::vector<Buffer> buffers_;
  std::mt19937 random_{1};
  AttentionShape shape_{.length = kTokens,
                        .scored = kTokens - kContext,
                        .tile = 16,
                        .heads = kHeads,
                        .head_dim = 32,
                        .kv_heads = kHeads,
                        .widths = {32, 32}};
  Heads queries_ = Random(32);
  Heads keys_ = Random(32);
  Heads values_ = Random(32);
};

TEST_F(LayerCacheTest, ManyHeadsAreCodedAsEachWouldBeAlone) {
  const Codec low{.grid = "signed", .bits = 3, .basis = Basis::kHadamard};
  const Quantizer kept{low, {.high = {.grid = "signed", .bits = 6}, .recent = 5, .sinks = 1}};
  const CacheFormat format{{kept, {low}}, {}, {{}, {}}, {kContext, kTokens}};
  const Matrix rows{keys_.data, Type::kF32, kTokens, keys_.token_stride, keys_.token_stride};
  const Heads all = AsHeads(rows, 8);
  // Returns each head's coded keys and recent keys, and adds the squared error to `error`.
  const auto code = [&](const Heads& x, double& error) {
    const AttentionShape shape{
        .length = kTokens, .tile = 2, .kv_heads = x.heads, .widths = {x.dim, x.dim}};
    LayerCache cache(device_, NewArena(LayerCache::BytesToHold(shape)), shape);
    Append(cache, x, x);
    cache.Compress(format, {}, NewArena(LayerCache::BytesToCompress(shape, format)),
                   /*counted_from=*/21);
    const CachePart& keys = cache.part(Side::kKeys);
    error += keys.error.miss;
    std::vector<std::vector<float>> heads;
    for (int head = 0; head < x.heads; ++head) {
      for (const Heads& copy : {keys.vectors, keys.recent.value()})
        heads.push_back(DownloadFloats(*backend_, copy.Head(head)));
    }
    return heads;
  };
  double together = 0;
  double apart = 0;
  std::vector<std::vector<float>> alone;
  for (int head = 0; head < all.heads; ++head)
    std::ranges::move(code(all.SomeHeads(head, 1), apart), std::back_inserter(alone));
  EXPECT_EQ(code(all, together), alone);
  EXPECT_GT(apart, 0);
  EXPECT_NEAR(together, apart, 1e-9);
}

TEST_F(LayerCacheTest, AStoredCopyIsQuantizedAgainInTheMainQuantizersOwnBasis) {
  // Returns a basis for each head that moves every channel `shift` places on.
  const auto shifted = [](int shift) {
    constexpr int64_t kRows = int64_t{kHeads} * 32;
    FittedCodec fitted{.basis = std::vector<float>(kRows * 32)};
    for (int64_t row = 0; row < kRows; ++row) fitted.basis[row * 32 + (row + shift) % 32] = 1;
    return fitted;
  };
  for (const Basis basis : {Basis::kOutput, Basis::kOscar}) {
    for (const int shift : {0, 3}) {
      const Codec codec{.grid = "signed", .bits = 8, .basis = basis};
      const CacheFormat format{{{}, {codec, {codec, Demote::kStored, 5}}},
                               {},
                               {{}, {shifted(0), shifted(shift)}},
                               {kContext, kTokens}};
      LayerCache cache = NewCache();
      Append(cache, {0, kTokens});
      const CachePart& values = cache.part(Side::kValues);
      const std::vector<float> exact = DownloadFloats(*backend_, values.vectors.Head(1));
      cache.Compress(format, {}, NewArena(LayerCache::BytesToCompress(shape_, format)));
      for (const Heads& copy : {values.vectors, values.recent.value()}) {
        EXPECT_THAT(DownloadFloats(*backend_, copy.Head(1)),
                    testing::Pointwise(testing::FloatNear(0.05F), exact));
      }
    }
  }
}

TEST_F(LayerCacheTest, TokenByTokenItAttendsAsWhenFilledAtOnce) {
  LayerCache whole = NewCache();
  Append(whole, {0, kTokens});
  LayerCache growing = NewCache();
  for (int64_t token = 0; token < kTokens; ++token) {
    Append(growing, {token, token + 1});
    EXPECT_THAT(Attend(growing, token),
                testing::Pointwise(testing::FloatNear(1e-6F), Attend(whole, token)));
    EXPECT_NEAR(growing.Bytes(token), (token + 1) * kHeads * (32 + 32) * 2, 1e-9);
  }
  // The first query has only the first token to attend to.
  EXPECT_THAT(Attend(whole, 0), testing::Pointwise(testing::FloatNear(1e-6F),
                                                   std::span(values_.Vector(0, 0), kHeads * 32)));
}

TEST_F(LayerCacheTest, EachPartCountsByItsOwnWidth) {
  shape_.widths = {32, 96};
  values_ = Random(96);
  LayerCache cache = NewCache();
  Append(cache, {0, kTokens});
  Compress(cache, 8, 2);
  EXPECT_NEAR(cache.Bytes(kTokens - 1), kTokens * kHeads * (32 * 8.5 + 96 * 2.5) / 8, 1e-9);
  EXPECT_NEAR(cache.part(Side::kValues).error.Relative(), 0.4, 0.15);
  ArmTally tally(kTokens);
  tally.Add(cache);
  EXPECT_EQ(tally.Result().reading_bits, (32 * 8.5 + 96 * 2.5) / 128);

  const Arm arm{.keys = {{.grid = "signed", .bits = 8}}, .values = {{.grid = "signed", .bits = 2}}};
  EXPECT_EQ(ExpectedArmBits(arm, {{0, kHeads, 32, 96}}, {kContext, kTokens})->reading,
            tally.Result().reading_bits);
}

TEST_F(LayerCacheTest, EvictionActsAfterTheContextUntilTheCacheIsTruncated) {
  LayerCache cache = NewCache();
  Append(cache, {0, kTokens});
  const std::vector<float> before = Attend(cache, kContext - 1);
  const std::vector<float> after = Attend(cache, kContext);
  Compress(cache, 0, 0, /*dropped=*/20);
  EXPECT_EQ(Attend(cache, kContext - 1), before);
  EXPECT_NE(Attend(cache, kContext), after);
  // Each context token of each head has a flag that says whether it was kept.
  EXPECT_NEAR(cache.Bytes(kContext), 11 * kHeads * 64 * 2 + kContext * kHeads / 8.0, 1e-9);
  cache.Truncate(kContext);
  Append(cache, {kContext, kTokens});
  EXPECT_EQ(Attend(cache, kContext), after);
}

TEST_F(LayerCacheTest, ABorrowerAttendsAsACopyWouldAndLeavesTheLenderExact) {
  const Codec low{.grid = "signed", .bits = 3, .basis = Basis::kHadamard, .signs = 1};
  const Codec high{.grid = "signed", .bits = 6, .basis = Basis::kHadamard, .signs = 1};
  const auto format_of = [&](const Quantizer& keys) {
    return CacheFormat{{keys, {}}, {}, {{}, {}}, {kContext, kTokens}};
  };
  shape_.window = 12;
  LayerCache exact = NewCache();
  Append(exact, {0, kTokens});
  const std::vector<float> before = Attend(exact, kContext);
  for (const Keep& first :
       {Keep{.recent = 5}, {high, Demote::kStored, 5}, {.high = high, .sinks = 1}}) {
    for (const TokenRange tokens : {TokenRange{0, kTokens}, {16, 35}}) {
      Keep second = first;
      second.recent = first.recent > 0 ? 0 : 3;
      second.sinks = 22;
      LayerCache borrower(exact, tokens);
      const Arena room =
          NewArena(LayerCache::BytesToCompress(shape_, format_of({low, first}), true));
      const auto of_a_copy = [&](const Keep& keep) {
        LayerCache copy = NewCache();
        Append(copy, {0, kTokens});
        const CacheFormat format = format_of({low, keep});
        copy.Compress(format, {}, NewArena(LayerCache::BytesToCompress(shape_, format)));
        return testing::Pointwise(testing::FloatNear(1e-6F), Attend(copy, kContext));
      };
      borrower.Compress(format_of({low, first}), {}, room, /*counted_from=*/kTokens);
      EXPECT_THAT(Attend(borrower, kContext), of_a_copy(first));
      borrower.KeepInstead(format_of({low, second}), {}, room);
      EXPECT_THAT(Attend(borrower, kContext), of_a_copy(second));
      EXPECT_EQ(Attend(exact, kContext), before);
    }
  }
}

// A layer whose input is its values, and whose output projection doubles the attention's result.
class DoublingLayer final : public AttentionSteps {
 public:
  DoublingLayer(Backend& backend, const Heads& queries, const Heads& input)
      : backend_(backend), queries_(queries), input_(input) {}

  Matrix Input(const TokenRange& tile) override {
    return {input_.Vector(tile.begin, 0), Type::kF32, tile.size(), input_.token_stride,
            input_.token_stride};
  }
  Heads Queries(const TokenRange& tile) override {
    return queries_.Tokens(tile.begin, tile.size());
  }
  void Attend(const CacheView& cache, const Heads& queries, int64_t first,
              const Matrix& out) override {
    std::vector<float> log_sum(queries.tokens * queries.heads);
    cache.Attend({queries, first}, AsHeads(out, queries.heads), log_sum.data());
  }
  void AddOutput(const Matrix& attended, const Matrix& sums) override {
    for (int i = 0; i < 2; ++i) backend_.AddRows(attended, {}, sums);
  }

 private:
  Backend& backend_;
  Heads queries_;
  Heads input_;
};

TEST_F(LayerCacheTest, AttentionErrorsAreThoseOfEachQueryAlone) {
  shape_.hidden = kHeads * 32;
  LayerCache exact = NewCache();
  Append(exact, {0, kTokens});
  DoublingLayer steps(*backend_, queries_, values_);
  const ModelConfig config;
  const Sequence sequence;
  const Projections projections;
  const LayerView layer{config, sequence, exact, projections, {}, {}, &steps};
  // A tile holds the first range for two trials, and only a part of the second for one.
  for (const TokenRange queries : {TokenRange{30, 37}, {11, 39}}) {
    auto errors = LayOut<AttentionErrors>(NewArena(1 << 17), shape_, queries.size() + 1, 3);
    errors.Begin(layer, queries);
    std::vector<SquaredError> expected;
    for (const int bits : {2, 0, 5}) {
      LayerCache trial = NewCache();
      Append(trial, {0, kTokens});
      Compress(trial, bits, bits);
      errors.Add(trial);
      SquaredError& sums = expected.emplace_back();
      for (int64_t query = queries.begin; query < queries.end; ++query) {
        const std::vector<float> right = Attend(exact, query);
        const std::vector<float> tried = Attend(trial, query);
        for (int i = 0; i < shape_.hidden; ++i) {
          sums += {std::pow(values_.Vector(query, 0)[i] + 2 * right[i], 2),
                   std::pow(2 * (tried[i] - right[i]), 2)};
        }
      }
    }
    const std::vector<SquaredError> found = errors.Finish();
    ASSERT_EQ(found.size(), expected.size());
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_NEAR(found[i].Relative(), expected[i].Relative(), 1e-4 * expected[i].Relative()) << i;
  }
}

TEST_F(LayerCacheTest, CallsOutOfOrderFail) {
  LayerCache cache = NewCache();
  Append(cache, {0, kContext});
  EXPECT_THROW(Compress(cache, 4, 4), Error);
  EXPECT_THROW(Append(cache, {0, kContext}), Error);
  EXPECT_THROW(cache.Truncate(kTokens), Error);
  Append(cache, {kContext, kTokens});
  EXPECT_THROW(cache.KeepInstead({}, {}, {}), Error);
  Compress(cache, 4, 4);
  EXPECT_THROW(Compress(cache, 4, 4), Error);
  EXPECT_THROW(cache.Truncate(kContext), Error);
}

}  // namespace
}  // namespace kvlab
