#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/cache/transform_coder.h"
#include "tests/engine/test_model.h"
#include "tests/test_python.h"

namespace kvlab {
namespace {

constexpr int kCodedHeads = 3;
constexpr int64_t kCodedRows = 70;
constexpr int64_t kCodedTiles = 3;
constexpr int64_t kCodedFrom = 5000;

Codec TrellisAt(double bits) {
  Codec codec{.grid = "trellis", .basis = Basis::kFitted};
  codec.set_rate(bits);
  return codec;
}

// Tables for vectors whose channel i has a variance that falls with i, at another pace in each
// head.
FittedCodec ChannelTables(const Codec& codec, int dim, int pairs, std::mt19937& random) {
  FittedCodec fitted;
  std::normal_distribution<float> normal;
  for (int head = 0; head < kCodedHeads; ++head) {
    for (int i = 0; i < dim; ++i) {
      fitted.variances.push_back(
          std::exp(-static_cast<float>(head + 4 * (head + 1) * i) / static_cast<float>(dim)));
      for (int j = 0; j < dim; ++j) fitted.transform.push_back(i == j ? 1 : 0);
    }
  }
  fitted.inverse = fitted.transform;
  for (int i = 0; i < kCodedHeads * codec.means * dim; ++i)
    fitted.means.push_back(3 * normal(random));
  fitted.choosers = fitted.means;
  for (int i = 0; i < pairs; ++i)
    fitted.rope_frequencies.push_back(std::pow(0.5F, static_cast<float>(i)));
  return fitted;
}

// Encodes and decodes vectors that suit ChannelTables(). Returns the case that trellis_np.py reads,
// with the mean squared error under "error".
nlohmann::json CodeCase(const Codec& codec, int dim, int pairs) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  const FittedCodec fitted = ChannelTables(codec, dim, pairs, random);
  const std::unique_ptr<Backend> backend = MakeCpuBackend(1);
  const int64_t room = BytesOf<TransformCoder>(codec, kCodedRows, 1, dim);
  const Buffer buffer = backend->Allocate(room, Place::kDevice);
  auto coder = LayOut<TransformCoder>(Arena(buffer.get(), room), codec, kCodedRows, 1, dim);
  const std::vector<HeadLayout> codes = PlanHeadCodes(codec, fitted, dim);
  const auto view = [&](std::vector<float>& x) {
    return Matrix{x.data(), Type::kF32, kCodedRows, dim, dim};
  };
  nlohmann::json heads;
  double error = 0;
  size_t stored = 0;
  std::vector<std::vector<char>> tables;
  for (int head = 0; head < kCodedHeads; ++head) {
    std::vector<float> x(kCodedRows * dim);
    for (int64_t i = 0; codec.means > 0 && i < std::ssize(x); ++i)
      x[i] = fitted.means[(head * codec.means + i / dim % codec.means) * dim + i % dim];
    if (pairs > 0)
      backend->Rope(fitted.rope_frequencies.data(), pairs, kCodedFrom, AsHeads(view(x)));
    for (size_t i = 0; i < x.size(); ++i)
      x[i] += normal(random) * std::sqrt(fitted.variances[head * dim + i % dim]);
    coder.BeginHead(*backend, fitted, head);
    std::vector<float> vectors(x.size());
    coder.RoundTrip(*backend, kCodedFrom, AsHeads(view(x)), AsHeads(view(vectors)));
    for (size_t i = 0; i < x.size(); ++i)
      error += std::pow(x[i] - vectors[i], 2) / kCodedHeads / static_cast<double>(x.size());

    HeadLayout layout = codes[head];
    std::vector<uint32_t> words(kCodedTiles * layout.format.tile_words);
    uint32_t* page = words.data();
    const auto call = [&](std::vector<float>& rows) {
      PackedPages pages = PlaceFormats({&layout, 1}, [&](const void* host, int64_t bytes) {
        return std::memcpy(tables.emplace_back(bytes).data(), host, bytes);
      });
      pages.pages = &page;
      pages.page_tokens = kCodedTiles * kTileTokens;
      pages.origin = kCodedFrom;
      return PackingCall{pages, 0, AsHeads(view(rows))};
    };
    backend->EncodeTokens(call(x));
    // With neither a transform nor means, the decoder gives the numbers that are stored.
    layout.back = layout.means = {};
    std::vector<float> numbers(x.size());
    backend->DecodeTokens(call(numbers));
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (static_cast<int>(i % dim) >= layout.format.columns) numbers[i] = 0;
    }
    heads.push_back({{"words", words}, {"numbers", numbers}, {"vectors", vectors}});
    stored += words.size();
  }
  EXPECT_DOUBLE_EQ(static_cast<double>(stored) / (kCodedHeads * kCodedTiles * dim),
                   CodecBits(codec, dim));
  EXPECT_DOUBLE_EQ(coder.Bits(), CodecBits(codec, dim));
  return {{"bits", codec.rate()},
          {"means", codec.means},
          {"states", codec.states},
          {"equal_widths", codec.equal_widths},
          {"token_signs", codec.token_signs},
          {"dim", dim},
          {"position", kCodedFrom},
          {"frequencies", fitted.rope_frequencies},
          {"tables",
           {{"means", fitted.means}, {"inverse", fitted.inverse}, {"variances", fitted.variances}}},
          {"heads", heads},
          {"error", error}};
}

TEST(TransformCode, IsDecodedAlikeByNumpyAndTakesTheCountedBits) {
  const std::optional<std::string> python = TestPython();
  if (!python) GTEST_SKIP() << kNoTestPython;
  nlohmann::json cases;
  std::mt19937 random(2);
  for (const double bits : {0.25, 1.0, 1.3, 2.0, 3.3, 5.75, 8.0}) {
    for (const int dim : {64, 80}) {
      Codec codec = TrellisAt(bits);
      cases.push_back(CodeCase(codec, dim, dim / 2));
      codec.means = std::array{0, 1, 4, 32}[random() % 4];
      codec.states = random() % 2 == 0 ? 1 : 8;
      codec.equal_widths = random() % 2 == 0;
      codec.token_signs = random() % 2 == 0;
      cases.push_back(CodeCase(codec, dim, dim == 64 ? 0 : 10));
    }
  }
  const std::string file = testing::TempDir() + fmt::format("trellis-{}.json", getpid());
  std::ofstream(file) << cases;
  const std::string command =
      fmt::format("'{}' '{}/tests/oracle/trellis_np.py' '{}'", *python, KVLAB_SOURCE_DIR, file);
  EXPECT_EQ(std::system(command.c_str()), 0);
  std::filesystem::remove(file);
}

TEST(TransformCode, ComesNearTheRateDistortionBoundAndEachPartHelps) {
  const auto error = [](const Codec& codec) {
    return CodeCase(codec, 64, 0)["error"].get<double>();
  };
  Codec codec = TrellisAt(4.125);
  // With 4 bits of codes, the bound is the variances' geometric mean over 4^4.
  const double bound = std::exp(-(1 + 8 * 31.5) / 64) / 256;
  const double whole = error(codec);
  EXPECT_GT(whole, bound);
  EXPECT_LT(whole, 2.2 * bound);
  codec.states = 1;
  EXPECT_GT(error(codec), 1.2 * whole);
  codec.states = 8;
  codec.equal_widths = true;
  EXPECT_GT(error(codec), 3 * whole);
}

TEST(ResumedArms, GiveTheResultsOfWholePassesInAnyOrder) {
  for (const char* family :
       {"llama/model", "golden/tiny-qwen35", "families/gemma4-shared", "families/gemma3"}) {
    const std::unique_ptr<Backend> backend = MakeCpuBackend(1);
    const auto model = OpenWeights(kTestData + family, Weights::kNative);
    int caches = 0;
    SpanRunner runner(*backend, *model, {.on_outcome = [&](const CacheView&) { ++caches; }});
    const Span span = TestSpan(61, 70, 400);
    const std::vector<int> layers = CacheLayers(model->config());
    for (const int layer : {layers[1], layers.back(), layers[0], layers.back()}) {
      const Arm arm{.layers = {{.at = {layer}, .values = SignedArm(2, 2).values}}};
      caches = 0;
      const ArmResult resumed = runner.RunArm({span, arm}, kIgnoreProgress);
      const ArmResult whole =
          SpanRunner(*backend, *model, {.shortcuts = false}).RunArm({span, arm}, kIgnoreProgress);
      EXPECT_NEAR(Summarize(resumed.tokens).mean_kl / Summarize(whole.tokens).mean_kl, 1, 1e-3)
          << family;
      EXPECT_EQ(resumed.tokens,
                SpanRunner(*backend, *model, {}).RunArm({span, arm}, kIgnoreProgress).tokens);
      EXPECT_DOUBLE_EQ(resumed.reading_bits, whole.reading_bits);
      EXPECT_EQ(resumed.layers.size(), layers.size());
      if (layer == layers.back() && model->config().family == "llama") {
        EXPECT_EQ(caches, 1);
      }
    }
  }
}

}  // namespace
}  // namespace kvlab
