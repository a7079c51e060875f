// A packed cache against the simulation of the same format, with no model.

#include <gmock/gmock.h>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/cache/layer_cache.h"
#include "tests/engine/packed_fixture.h"

namespace kvlab {
namespace {

// What a LayerCache gives: the attention's outputs, and its size in bytes at each position.
struct Simulated {
  std::vector<float> out;
  std::vector<double> bytes;
};

Simulated Simulate(Backend& backend, RandomTokens tokens) {
  const ExportedLayer& layer = tokens.layer;
  const int dim = layer.shape.key_dim;
  const int64_t length = tokens.length;
  const auto view = [&](std::vector<float>& x, int heads) {
    return AsHeads({x.data(), Type::kF32, length, int64_t{heads} * dim, int64_t{heads} * dim},
                   heads);
  };
  const AttentionShape shape{.length = length,
                             .scored = 1,
                             .tile = 256,
                             .heads = layer.query_heads,
                             .head_dim = dim,
                             .kv_heads = layer.shape.heads,
                             .widths = {dim, dim},
                             .window = layer.shape.window};
  CacheFormat format{{layer.quantizers[0], layer.quantizers[1]},
                     layer.eviction,
                     {layer.fitted[0], layer.fitted[1]},
                     {length - 1, length, shape.window}};
  if (layer.eviction)
    format.span.rolling = {layer.eviction->every, layer.eviction->tokens, layer.eviction->ratio};
  const int64_t bytes = LayerCache::BytesToHold(shape) + LayerCache::BytesToCompress(shape, format);
  const Buffer buffer = backend.Allocate(bytes, Place::kDevice);
  Arena arena(buffer.get(), bytes);
  const DeviceContext device{backend, [] {}};
  LayerCache cache(device, arena.Lend(LayerCache::BytesToHold(shape)), shape);
  const auto [held_keys, held_values] = cache.Append(shape.length);
  backend.Convert(view(tokens.keys, shape.kv_heads), 1, held_keys);
  backend.Convert(view(tokens.values, shape.kv_heads), 1, held_values);
  const auto rotate = [&](float direction) {
    return [&backend, frequencies = layer.fitted[0].low.rope_frequencies, direction](
               int64_t first, const Heads& keys) mutable {
      std::vector<float> turned = frequencies;
      for (float& frequency : turned) frequency *= direction;
      backend.Rope(turned.data(), static_cast<int>(turned.size()), first, keys);
    };
  };
  cache.Compress(format, {.keys_before_rope = rotate(-1), .apply_rope = rotate(1)}, arena);
  Simulated result{std::vector<float>(tokens.queries.size())};
  std::vector<float> log_sum(length * shape.heads);
  cache.Attend(
      {view(tokens.queries, shape.heads), 0, shape.window > 0 ? tokens.sinks.data() : nullptr},
      view(result.out, shape.heads), log_sum.data());
  for (int64_t query = 0; query < length; ++query) result.bytes.push_back(cache.Bytes(query));
  return result;
}

class PackedCacheTest : public testing::Test {
 protected:
  // A few values lie so near the middle of two levels that rounding decides their codes. So the two
  // caches must differ by under a twentieth of what quantizing does, besides fp32's own rounding.
  void ExpectLikeSimulation(const ExportedLayer& layer, int64_t length, double extra_bytes = 0) {
    const RandomTokens tokens(layer, length);
    const Simulated simulated = Simulate(*backend_, tokens);
    RandomTokens exact = tokens;
    exact.layer.quantizers = {};
    const double bound = RelativeMiss(simulated.out, Simulate(*backend_, exact).out) / 20 + 1e-5;
    const auto check_size = [&](const PackedCache& cache, int64_t so_far) {
      const double counted = simulated.bytes[so_far - 1];
      EXPECT_NEAR(cache.Bytes().tokens, counted, 0.005 * counted + extra_bytes) << so_far;
    };
    for (const std::vector<int64_t>& pieces :
         {std::vector<int64_t>{length}, {1}, {3, 150, 1, 40, 6}}) {
      if (pieces.size() == 1 && pieces[0] == 1 && length > 600) continue;
      EXPECT_LT(
          RelativeMiss(tokens.ThroughPackedCache(*backend_, pieces, check_size), simulated.out),
          bound)
          << "in pieces from " << pieces[0];
    }
  }

  std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
};

TEST_F(PackedCacheTest, EveryPresetGivesItsSimulatedOutputAndSizeInAnyPieces) {
  for (const Preset& preset : Presets()) {
    SCOPED_TRACE(preset.name);
    // KVQuant's first key also has a low copy, since it shares its scales with the next 127.
    ExpectLikeSimulation(PresetLayer(preset.name), 420,
                         preset.name.starts_with("kvquant") ? 80 : 0);
  }
}

TEST_F(PackedCacheTest, OtherSettingsGiveTheirSimulatedOutputAndSize) {
  const Codec eight{.grid = "signed", .bits = 8, .basis = Basis::kHadamard};
  const Codec trellis{
      .grid = "trellis", .bits = 3, .basis = Basis::kFitted, .states = 1, .means = 0};
  const std::vector<Quantizer> quantizers{
      {},
      {{.grid = "signed",
        .bits = 3,
        .group = 20,
        .outliers = 2,
        .boost = 0.25,
        .boost_bits = 5,
        .gain = 1.1}},
      {{.grid = "dictionary", .bits = 3, .group = 16, .dictionary_bits = 5}, {.sinks = 3}},
      {trellis, {.high = eight, .demote = Demote::kStored, .recent = 5, .sinks = 40, .block = 24}},
      {{.grid = "signed", .bits = 2}, {.high = eight, .demote = Demote::kStored}}};
  for (size_t i = 0; i < quantizers.size(); ++i) {
    SCOPED_TRACE(i);
    ExpectLikeSimulation(
        RandomLayer({0, 1, 80, 80}, 2, 10, quantizers[i], quantizers[(i + 1) % quantizers.size()]),
        200);
  }
  // The window's unquantized vectors are kept too, which the simulation leaves to ScratchBits().
  const Quantizer original{trellis, {.high = eight, .recent = 16}};
  ExpectLikeSimulation(RandomLayer({0, 1, 80, 80}, 2, 10, original, {}), 200, 16 * 80 * 2);
}

TEST_F(PackedCacheTest, LongPiecesAreDecodedInStretches) {
  ExpectLikeSimulation(PresetLayer("kivi-2"), 2300);
  ExpectLikeSimulation(PresetLayer("transform", 1100), 2300);
}

TEST_F(PackedCacheTest, SlidingWindowsAndEvictionAreFollowed) {
  for (const int64_t window : {20, 170}) {
    ExpectLikeSimulation(PresetLayer("transform", window), 500);
    // A block of keys that share scales is held whole while any of it is in the window.
    ExpectLikeSimulation(PresetLayer("kivi-2", window), 500, 31 * 128 * 2);
  }
  ExportedLayer layer = PresetLayer("transform");
  // The simulation also counts a flag for each token.
  for (const Eviction& eviction :
       {Eviction{.tokens = 100, .every = 48}, Eviction{.ratio = 0.7, .every = 150}}) {
    layer.eviction = eviction;
    ExpectLikeSimulation(layer, 500, 2 * 500 / 8.0 + 1);
  }
}

TEST_F(PackedCacheTest, HoldsOnlyItsPagesAndFreesThoseThatAreDropped) {
  ExportedLayer evicting = PresetLayer("transform");
  evicting.eviction = Eviction{.tokens = 100, .every = 64};
  for (const ExportedLayer& layer :
       {PresetLayer("transform"), PresetLayer("transform", 100), evicting}) {
    // Keys and values may each have two and a half pages of low copies unfilled, and three of high.
    constexpr int64_t kSlack = 2 * (5 * kPageTokens * 32 / 2 + 3 * kHighPageTokens * 96);
    std::optional<int64_t> fixed;
    RandomTokens(layer, 5000)
        .ThroughPackedCache(*backend_, {700, 1, 90}, [&](const PackedCache& cache, int64_t) {
          const PackedCache::Sizes sizes = cache.Bytes();
          EXPECT_THAT(sizes.pages - sizes.tokens,
                      testing::AllOf(testing::Ge(0), testing::Le(kSlack)));
          EXPECT_EQ(backend_->meter().held() - sizes.pages,
                    fixed.value_or(backend_->meter().held() - sizes.pages));
          fixed = backend_->meter().held() - sizes.pages;
        });
    EXPECT_EQ(backend_->meter().held(), 0);
  }
}

TEST_F(PackedCacheTest, ResultsDoNotDependOnTheThreads) {
  const RandomTokens tokens(PresetLayer("transform"), 1200);
  const std::vector<float> alone = tokens.ThroughPackedCache(*backend_, {1190, 1, 4});
  EXPECT_EQ(tokens.ThroughPackedCache(*MakeCpuBackend(3), {1190, 1, 4}), alone);
}

TEST_F(PackedCacheTest, RefusalsNameTheCauseAndChangeNothing) {
  PackedCache cache(*backend_, {{PresetLayer("transform")}, 10}, Type::kF32);
  std::vector<float> numbers(size_t{11} * 6 * 64, 1);
  const auto x = [&](int64_t tokens, int heads) {
    return Heads{numbers.data(), Type::kF32, tokens, heads, 64, 384, 64};
  };
  const auto refuses = [&](const char* cause, const std::function<void()>& call) {
    const int64_t before = cache.Bytes().tokens;
    EXPECT_THAT(call, testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
    EXPECT_EQ(cache.Bytes().tokens, before);
  };
  refuses("only the last 0", [&] { cache.Attend(0, 0, x(1, 6), 1, nullptr, x(1, 6)); });
  cache.Append(0, 0, x(4, 2), x(4, 2));
  refuses("at most 10", [&] { cache.Append(0, 0, x(7, 2), x(7, 2)); });
  refuses("layer 1 has no cache", [&] { cache.Append(0, 1, x(1, 2), x(1, 2)); });
  refuses("values have the shape [1, 3, 64]", [&] { cache.Append(0, 0, x(1, 2), x(1, 3)); });
  refuses("only the last 4", [&] { cache.Attend(0, 0, x(5, 6), 1, nullptr, x(5, 6)); });
  const int64_t one = cache.Bytes().tokens;
  cache.Append(-1, 0, x(10, 2), x(10, 2));
  cache.Forget(-1);
  EXPECT_EQ(cache.Bytes().tokens, one);
}

}  // namespace
}  // namespace kvlab
