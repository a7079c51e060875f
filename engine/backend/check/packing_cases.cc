#include <fmt/format.h>

#include "engine/backend/check/trial.h"
#include "engine/quant/head_layout.h"

namespace kvlab {
namespace {

constexpr int kPackedHeads = 2;

struct PackingShape {
  Codec codec;  // On the trellis grid, `bits` is the widest code, and the others fall to 0 bits.
  int dim = 0;
  int pairs = 0;
};

// Returns a [dim, dim] matrix. Unless it is `dense`, it only permutes and negates, so that its
// products are exact and every backend quantizes the same numbers.
std::vector<float> TestTransform(Trial& trial, int64_t dim, bool dense) {
  if (dense) return trial.Values(dim * dim, 1 / std::sqrt(static_cast<float>(dim)));
  std::vector<float> matrix(dim * dim);
  for (int64_t i = 0; i < dim; ++i) matrix[i * dim + (i + 5) % dim] = i % 3 == 0 ? -1 : 1;
  return matrix;
}

HeadLayout TestLayout(Trial& trial, const PackingShape& shape, int head) {
  const auto& [codec, dim, pairs] = shape;
  if (!codec.quantizes()) return ExactLayout(dim, /*bf16=*/dim % 32 == 0);
  std::vector<int> widths(dim);
  std::vector<double> weights(dim);
  for (int j = 0; j < dim; ++j) {
    widths[j] = std::max(codec.bits - (j + head) * (codec.bits + 1) / dim, 0);
    weights[j] = 1.0 / (1 + j);
  }
  std::vector<float> levels;
  if (LevelsOf(codec.grid) != Levels::kNone) levels = {-1, -0.3F, 0.2F, 0.9F};
  HeadLayout layout = codec.packed() ? TrellisLayout(widths, weights, codec.means, codec.states > 1,
                                                     codec.token_signs)
                                     : GroupsLayout(codec, dim, levels);
  if (codec.packed() || codec.basis != Basis::kNone) {
    layout.forth = TestTransform(trial, dim, false);
    layout.back = TestTransform(trial, dim, true);
  }
  if (codec.packed()) {
    layout.means = trial.Values(int64_t{codec.means} * dim);
    layout.choosers = TestTransform(trial, dim, false);
    layout.choosers.resize(layout.means.size());
  }
  layout.format.before_rope = !codec.packed() && pairs > 0;
  for (int i = 0; i < pairs; ++i) layout.frequencies.push_back(1 / static_cast<float>(1 + i * i));
  return layout;
}

// Packs random tokens in two calls. The second call has only three tokens, or one block if the
// format quantizes tokens together. With `uneven`, one token's vectors are all zeros, and the
// others are multiplied by factors from 1/64 to 64, which is a wider range than the trellis grid's
// scales cover.
struct TestPages {
  TestPages(Trial& trial, const PackingShape& shape, int tokens, bool uneven) {
    std::vector<HeadLayout> heads;
    heads.reserve(kPackedHeads);
    for (int head = 0; head < kPackedHeads; ++head) heads.push_back(TestLayout(trial, shape, head));
    view = PlaceFormats(heads, [&](const void* host, int64_t bytes) {
      void* place = trial.Bytes(bytes);
      trial.backend().Upload(host, bytes, place);
      return place;
    });
    view.page_tokens = 2 * view.block;
    view.origin = 4'000'000;
    const int count = (tokens - 1) / view.page_tokens + 1;
    words = trial.Array(std::vector<uint32_t>(2 * view.block_words * count + 1));
    size = 2 * view.block_words * count + 1;  // The last word catches an overrun.
    std::vector<uint32_t*> pages(count);
    for (int i = 0; i < count; ++i) pages[i] = words + 2 * view.block_words * (count - 1 - i);
    view.pages = trial.Array(pages);

    const int width = kPackedHeads * shape.dim;
    std::vector<float> values = trial.Values(int64_t{tokens} * width);
    for (int i = 0; uneven && i < tokens * width; ++i)
      values[i] *= i / width == 1 ? 0 : std::ldexp(1.0F, i / width % 13 - 6);
    const Heads x = AsHeads(trial.Input(values, width, width % 3), kPackedHeads);
    const int cut = tokens - (shape.codec.block() > 1 ? view.block : 3);
    trial.backend().EncodeTokens({view, 0, x.Tokens(0, cut)});
    trial.backend().EncodeTokens({view, cut, x.Tokens(cut, tokens - cut)});
  }

  PackedPages view;
  uint32_t* words;
  int64_t size;
};

void EncodeSome(Trial& trial, const PackingShape& shape, int tokens) {
  const TestPages pages(trial, shape, tokens, /*uneven=*/true);
  const std::vector<uint32_t> words = DownloadAll(trial.backend(), pages.words, pages.size);
  trial.Compare({pages.size, {words.begin(), words.end()}});
}

void DecodeSome(Trial& trial, const PackingShape& shape, int tokens) {
  const TestPages pages(trial, shape, tokens, /*uneven=*/true);
  for (const int first : {5, tokens - 2}) {
    const Matrix out =
        trial.Blank(tokens - first, int64_t{kPackedHeads} * shape.dim, 2, Type::kF32);
    trial.backend().DecodeTokens({pages.view, first, AsHeads(out, kPackedHeads)});
    trial.CompareMatrices({out});
  }
}

// Attends over two ranges of tokens. The first call merges into an empty result, and the second
// into the first's result.
void AttendOverPages(Trial& trial, const PackingShape& keys, const Codec& values, int tokens,
                     int group) {
  const int heads = kPackedHeads * group;
  const Matrix out =
      trial.Input(std::vector<float>(int64_t{heads} * keys.dim), keys.dim, 0, Type::kF32);
  const Matrix log_sum = trial.Input(std::vector(heads, -INFINITY), heads, 0, Type::kF32);
  PackedAttentionCall call{.queries = AsHeads(trial.Random(1, int64_t{heads} * keys.dim, 1), heads),
                           .keys = TestPages(trial, keys, tokens, false).view,
                           .values = TestPages(trial, {values, keys.dim}, tokens, false).view,
                           .out = out.Row(0),
                           .log_sum = log_sum.Row(0)};
  for (const TokenRange& range : {TokenRange{37, tokens - 1}, TokenRange{2, 3}}) {
    call.tokens = range;
    trial.backend().AttendPacked(call);
  }
  trial.CompareMatrices({out, log_sum});
}

void MergeSome(Trial& trial) {
  constexpr int kRows = 11 * 3;
  std::vector<float> earlier = trial.Values(kRows, 5);
  std::vector<float> later = trial.Values(kRows, 5);
  earlier[0] = earlier[1] = later[1] = later[2] = -INFINITY;
  const Matrix out = trial.Random(kRows, 40, 0, 1, Type::kF32);
  const Matrix log_sum = trial.Input(earlier, kRows, 0, Type::kF32);
  trial.backend().MergeAttention(AsHeads(trial.Random(11, 120, 1), 3), trial.Array(later),
                                 out.Row(0), log_sum.Row(0));
  trial.CompareMatrices({out, log_sum});
}

}  // namespace

void AddPackingCases(std::vector<OperationCase>& cases) {
  const auto trellis = [](int bits, int means, int states) {
    return Codec{.grid = "trellis",
                 .bits = bits,
                 .states = states,
                 .means = means,
                 .token_signs = means > 0};
  };
  const Codec rotated{.grid = "q4_0", .bits = 4, .basis = Basis::kHadamard};
  const Codec outliers{.grid = "kmeans", .bits = 2, .group = 24, .outliers = 2};
  const Codec channels{.grid = "zero_point",
                       .bits = 3,
                       .group = 64,
                       .axis = Axis::kChannel,
                       .outliers = 1,
                       .balance = 64};
  const Codec balanced{.grid = "lloyd_max", .bits = 2, .balance = 32};
  const auto name = [](const PackingShape& shape) {
    return fmt::format("{} {} {} {}", shape.codec.grid, shape.codec.bits, shape.dim, shape.pairs);
  };
  for (const auto& [shape, tokens] : std::vector<std::pair<PackingShape, int>>{
           {{trellis(1, 0, 8), 8, 0}, 9},
           {{trellis(4, 16, 8), 64, 32}, 70},
           {{trellis(8, 1, 1), 83, 10}, 34},
           {{trellis(8, 32, 8), 256, 32}, 9},
           {{trellis(3, 2, 8), 512, 16}, 5},
           {{{}, 20, 0}, 34},
           {{rotated, 64, 0}, 34},
           {{outliers, 40, 16}, 34},
           {{channels, 20, 0}, 128},
           {{balanced, 40, 0}, 64},
           {{{.grid = "nvfp4", .bits = 4, .group = 16}, 32, 0}, 9}}) {
    AddCase(cases, "EncodeTokens", name(shape), Accuracy::kExact, EncodeSome, shape, tokens);
    AddCase(cases, "DecodeTokens", name(shape), Accuracy::kFp32, DecodeSome, shape, tokens);
  }
  const auto attend = [&](const PackingShape& keys, const Codec& values, int tokens, int group) {
    AddCase(cases, "AttendPacked", name(keys), Accuracy::kBf16OnGpu, AttendOverPages, keys, values,
            tokens, group);
  };
  attend({trellis(5, 16, 8), 64, 32}, trellis(3, 16, 8), 600, 3);
  attend({trellis(8, 32, 8), 256, 32}, trellis(8, 4, 1), 70, 4);
  attend({trellis(4, 4, 8), 200, 20}, trellis(4, 0, 8), 300, 2);
  attend({trellis(3, 0, 1), 80, 10}, {}, 70, 9);
  attend({trellis(2, 2, 8), 40, 18}, outliers, 70, 1);
  attend({channels, 32, 0}, rotated, 128, 2);
  AddCase(cases, "MergeAttention", "11 3 40", Accuracy::kFp32, MergeSome);
}

}  // namespace kvlab
