#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/backend/check/trial.h"

namespace kvlab {
namespace {

enum class Oddity {
  kNone,
  kUnaligned,
  kSharp,  // Large queries put nearly all the attention on a few tokens.
  kSink,   // Token 0 takes most of the attention, and each other token gets about 1e-5.
  kHuge,   // The scores would overflow exp().
  // The next three put a NaN at the middle query's position, so only some queries are affected.
  kNanKey,
  kNanQuery,
  kNanValue,
  kEvicted,
};
constexpr const char* kOddityNames[] = {"",         " unaligned", " sharp",     " sink",   " huge",
                                        " NaN key", " NaN query", " NaN value", " evicted"};

struct AttentionSize {
  int first_query;
  int queries;
  int heads;
  int kv_heads;
  int dim;
  Window key_window;
  // In Attend(), `part.window` is the window of recent values that are kept at higher precision. In
  // AddReceived(), `part` selects the tokens whose received attention is summed.
  WindowPart part;
  Oddity oddity = Oddity::kNone;
  // The sliding window's length, or 0 for none. The cases of AddReceived() that have a window also
  // test learned sink logits, which add one term to each head's softmax, as in gpt-oss.
  int sliding = 0;
  int room = 0;  // If it is not 0, the cache has room for this many tokens.

  int gap() const { return oddity == Oddity::kUnaligned ? 3 : 8; }
  int written() const { return first_query + queries; }
  int span() const { return std::max(room, written() + 3); }
};

// In the kSink and kHuge cases, every query's last channel has this value. Cache() can then raise a
// key's attention score by a chosen amount, by setting the key's last channel.
constexpr float kSteering = 8;

// Makes random numbers. For kHuge they are multiples of 1/4, so that dot products are exact.
std::vector<float> Values(Trial& trial, const AttentionSize& size, int count, float scale) {
  std::vector<float> values = trial.Values(count, scale);
  if (size.oddity == Oddity::kHuge) {
    for (float& value : values) value = std::round(4 * value) / 4;
  }
  return values;
}

// Makes keys or values. Tokens after the last query are NaN, to imitate uninitialized memory.
Heads Cache(Trial& trial, const AttentionSize& size, bool with_nan) {
  std::vector<float> values(size.kv_heads * size.span() * size.dim, NAN);
  const float per_score = std::sqrt(static_cast<float>(size.dim)) / kSteering;
  for (int row = 0; row < size.kv_heads * size.span(); ++row) {
    const int token = row % size.span();
    if (token >= size.written()) continue;
    std::ranges::copy(Values(trial, size, size.dim, 1), &values[row * size.dim]);
    float& last = values[(row + 1) * size.dim - 1];
    if (size.oddity == Oddity::kSink) last = token == 0 ? 12 * per_score : 0;
    if (size.oddity == Oddity::kHuge) last = 96 * per_score;
  }
  if (with_nan) {
    const int token = size.first_query + size.queries / 2;
    values[token * size.dim + 1] = NAN;
    values[(token + 1) * size.dim - 2] = -INFINITY;
  }
  return AsStackedHeads(trial.Input(values, size.dim, size.gap()), size.kv_heads);
}

// Leaves `dim` unused values after each head's query, because some models store a gate there.
Heads Queries(Trial& trial, const AttentionSize& size, float scale) {
  const int width = 2 * size.heads * size.dim;
  std::vector<float> values = Values(trial, size, size.queries * width, scale);
  if (size.oddity == Oddity::kSink || size.oddity == Oddity::kHuge) {
    for (int i = size.dim; i <= size.queries * width; i += size.dim) values[i - 1] = kSteering;
  }
  if (size.oddity == Oddity::kNanQuery) values[size.queries / 2 * width] = NAN;
  return AsHeads(trial.Input(values, width, size.gap()), size.heads).Directions(0, size.dim);
}

// If the keys have a window of recent tokens, they have a second, more precise copy for those
// tokens. The same goes for the values. This makes one attention call for each pairing of a key
// copy with a value copy, and merges the results.
void Attend(Trial& trial, const AttentionSize& size) {
  const Matrix out = trial.Blank(size.queries, size.heads * size.dim, size.gap());
  const Matrix log_sum = trial.Blank(1, size.queries * size.heads, 0, Type::kF32);
  AttentionCall call{.queries = Queries(trial, size, size.oddity == Oddity::kSharp ? 6 : 1.5F),
                     .first_query = size.first_query,
                     .out = AsHeads(out, size.heads),
                     .log_sum = log_sum.Row(0)};
  if (size.oddity == Oddity::kEvicted) {
    // The last KV head evicts every token before the first query, and the others evict two thirds.
    const int span = size.span();
    std::vector<int32_t> dropped(size.kv_heads * span, INT32_MAX);
    for (int i = 0; i < size.kv_heads * span; ++i) {
      if (i % span < size.first_query && (i % 3 > 0 || i / span == size.kv_heads - 1))
        dropped[i] = size.first_query;
    }
    call.dropped = trial.Array(dropped);
  }
  for (const bool high_keys : {false, true}) {
    for (const bool high_values : {false, true}) {
      if (high_keys && size.key_window.recent == 0) continue;
      if (high_values && size.part.window.recent == 0) continue;
      // Only the first call gets a NaN key, to check that merging later calls preserves the NaN.
      call.keys = Cache(trial, size, size.oddity == Oddity::kNanKey && !call.merge);
      call.values = Cache(trial, size, size.oddity == Oddity::kNanValue);
      call.mask = {{size.key_window, high_keys}, {size.part.window, high_values}};
      call.mask.sliding = size.sliding;
      trial.backend().Attend(call);
      call.merge = true;
      // With eviction, all the tokens that one call covers might be evicted, so only the merged
      // result of all the calls is compared.
      if (call.dropped == nullptr) trial.CompareMatrices({out, log_sum});
    }
  }
  if (call.dropped != nullptr) trial.CompareMatrices({out, log_sum});
}

// Checks how much AddAttentionReceived() adds to each token's total attention. Each increase is
// judged by its own relative error, so a tiny one must be accurate, and a 0 must be exact.
void AddReceived(Trial& trial, const AttentionSize& size) {
  const int count = size.kv_heads * size.span();
  std::vector<double> earlier(count);
  for (int i = 0; i < count; ++i) earlier[i] = (1 + i % 7) / 3.0;
  ReceivedCall call{.queries = Queries(trial, size, 1),
                    .first_query = size.first_query,
                    .keys = Cache(trial, size, false),
                    .key_window = size.key_window,
                    .counted = size.part,
                    .sums = trial.Array(earlier),
                    .sliding = size.sliding};
  if (size.key_window.recent > 0)
    call.recent_keys = Cache(trial, size, size.oddity == Oddity::kNanKey);
  if (size.sliding > 0) call.sinks = trial.Array(trial.Values(size.heads, 3));
  trial.backend().AddAttentionReceived(call);

  std::vector<double> gains = DownloadAll(trial.backend(), call.sums, count);
  for (int i = 0; i < count; ++i) gains[i] -= earlier[i];
  trial.Compare({1, std::move(gains)});
}

constexpr WindowPart Inside(int recent, int block) { return {{recent, block}, true}; }
constexpr WindowPart Before(int recent, int block) { return {{recent, block}, false}; }

constexpr AttentionSize kSizes[] = {
    // On CUDA, these cases use the fused attention kernel.
    {0, 1, 1, 1, 64},
    {0, 131, 3, 1, 64},
    {530, 33, 4, 2, 128},
    {70, 67, 4, 1, 256},
    {130, 2, 130, 1, 64},
    {200, 20, 7, 1, 64, {}, {}, Oddity::kSharp},
    {0, 150, 2, 1, 64, {}, Inside(16, 32)},
    {300, 70, 2, 2, 128, {8, 48}, Inside(21, 1)},
    {100, 12, 8, 2, 256, {80, 1}, Inside(80, 1)},
    {0, 9, 2, 1, 64, {32, 1}},
    {60, 9, 2, 1, 64, {}, {}, Oddity::kNanKey},
    {60, 20, 2, 1, 128, {4, 1}, {}, Oddity::kNanKey},
    {2, 9, 2, 1, 64, {4, 8}, {}, Oddity::kNanQuery},
    {70, 1, 100, 1, 256, {}, {}, Oddity::kNanValue},
    {50, 40, 4, 1, 64, {}, Inside(6, 1), Oddity::kNanValue},
    {90, 150, 2, 1, 64, {}, {}, Oddity::kNone, 37},
    {100, 70, 2, 1, 256, {8, 48}, Inside(21, 1), Oddity::kNone, 40},
    {30, 19, 4, 1, 512, {}, Inside(6, 1), Oddity::kNanValue},
    {150, 9, 4, 2, 64, {}, {}, Oddity::kEvicted},
    // These cases have so few queries that CUDA's fused kernel splits the keys into ranges, to give
    // the GPU more parallel work.
    {520, 3, 2, 1, 512, {20, 1}, {}, Oddity::kEvicted},
    {800, 5, 4, 2, 64, {}, Inside(530, 1), Oddity::kEvicted},
    {520, 9, 2, 1, 64, {}, {}, Oddity::kNanQuery},
    // On CUDA, the cases below mostly use cuBLAS, and the longest need several cuBLAS calls.
    {40, 9, 4, 2, 64, {}, {}, Oddity::kUnaligned},
    {250, 70, 7, 1, 80},
    {3, 40, 2, 2, 6},
    {0, 530, 2, 1, 8, {100, 1}},
    {2100, 3, 4, 2, 8, {}, {}, Oddity::kSharp},
    {20, 90, 2, 1, 24, {40, 1}, Inside(5, 64)},
    {60, 20, 2, 1, 96, {4, 1}, {}, Oddity::kNanKey},
    {70, 1, 4, 2, 40, {}, {}, Oddity::kNanValue},
    {50, 40, 4, 2, 40, {}, Inside(6, 1), Oddity::kNanValue},
    {20, 90, 2, 1, 24, {40, 1}, Inside(5, 64), Oddity::kNone, 33},
    {2100, 5, 2, 2, 8, {20, 1}, Inside(5, 16), Oddity::kEvicted},
};

// In each of these cases, all the queries share enough visible keys for CUDA to use cuDNN.
constexpr int kFar = kFewestCudnnKeys;
constexpr int kMany = kFewestCudnnQueries;
constexpr AttentionSize kCudnnSizes[] = {
    {kFar + 30, kMany, 2, 2, 64},
    {kFar + 300, kMany + 3, 2, 1, 128, {}, {}, Oddity::kSharp},
    {kFar + 40, kMany, 2, 1, 256, {}, Inside(16, 8)},
    // Here cuDNN gets only the keys that every query sees, and another kernel gets the rest.
    {kFar + 300, kMany, 1, 1, 64, {kFar + 150, 1}},
    {kFar, kMany, 2, 1, 64, {}, {}, Oddity::kNanQuery},
    // This case has too many queries for the smallest CUDA scratch buffer, so they are split up.
    {kFar, kMany + 1, 32, 1, 64},
};

constexpr AttentionSize kReceivedSizes[] = {
    // On CUDA, these cases use the fused kernels.
    {0, 1, 1, 1, 64},
    {0, 270, 1, 1, 64},
    {150, 33, 6, 2, 128},
    {130, 99, 2, 1, 256, {}, {}, Oddity::kSink},
    {70, 20, 3, 1, 64, {}, {}, Oddity::kHuge},
    {0, 150, 2, 1, 64, {16, 32}, Inside(16, 32)},
    {300, 70, 2, 2, 128, {21, 1}, Inside(8, 48), Oddity::kSink},
    {100, 12, 8, 2, 256, {40, 1}},
    {10, 290, 1, 1, 64, {}, Inside(200, 16)},
    {30, 50, 2, 1, 64, {9, 4}, Before(40, 8)},
    {0, 9, 2, 1, 64, {32, 1}},
    {60, 20, 2, 1, 128, {4, 1}, Inside(6, 1), Oddity::kNanKey},
    {20, 9, 4, 2, 64, {}, Inside(4, 8), Oddity::kNanQuery},
    {270, 150, 4, 2, 64, {}, {}, Oddity::kNone, 37},
    {20, 70, 2, 1, 128, {9, 4}, Inside(16, 32), Oddity::kNone, 30},
    {40, 35, 2, 1, 512, {9, 4}},
    // On CUDA, the cases below mostly use cuBLAS, and the longest need several cuBLAS calls.
    {40, 9, 4, 2, 64, {5, 1}, {}, Oddity::kUnaligned},
    {3, 40, 2, 2, 6},
    {250, 70, 14, 2, 24, {}, {}, Oddity::kSink},
    {70, 20, 3, 1, 16, {}, {}, Oddity::kHuge},
    {0, 530, 2, 1, 8, {100, 1}, Inside(30, 64)},
    {2100, 3, 4, 2, 8},
    {30, 50, 2, 1, 80, {9, 4}, Before(40, 8)},
    {60, 20, 2, 1, 96, {4, 1}, Inside(6, 1), Oddity::kNanKey},
    {20, 9, 4, 2, 40, {}, Inside(4, 8), Oddity::kNanQuery},
    {500, 70, 4, 2, 24, {9, 4}, Inside(16, 32), Oddity::kNone, 30},
};

}  // namespace

void AddAttentionCases(std::vector<OperationCase>& cases) {
  const auto add = [&](const AttentionSize& size, bool received) -> OperationCase& {
    const std::string variant = fmt::format(
        "{}+{} tokens {}/{}x{} {} {} {}{}{}", size.first_query, size.queries, size.heads,
        size.kv_heads, size.dim, received ? "window" : "windows", size.key_window.recent,
        received ? (size.part.inside ? "counted inside " : "counted before ") : "",
        size.part.window.recent, kOddityNames[static_cast<int>(size.oddity)]);
    OperationCase& added =
        received
            ? AddCase(cases, "AddAttentionReceived", variant, Accuracy::kFp32, AddReceived, size)
            : AddCase(cases, "Attend", variant, Accuracy::kRounded, Attend, size);
    if (HasFusedAttention(size.dim)) added.kernel = FastKernel::kAttention;
    return added;
  };
  for (const AttentionSize& size : kSizes) add(size, /*received=*/false);
  for (AttentionSize size : kCudnnSizes) {
    size.room = kShortestCudnnSpan;
    OperationCase& added = add(size, /*received=*/false);
    added.kernel = FastKernel::kCudnn;
    added.for_kernel_only = true;
  }
  for (const AttentionSize& size : kReceivedSizes) add(size, /*received=*/true);
}

}  // namespace kvlab
