#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/backend/check/trial.h"

namespace kvlab {
namespace {

// What is unusual about a case. Poison goes into the token of the tile's middle query, so that
// some queries see it and their neighbours do not.
enum class Twist { kNone, kUnaligned, kSharp, kNanKey, kNanQuery, kNanValue, kEvicted };
constexpr const char* kTwistNames[] = {"",           " unaligned", " sharp",  " NaN key",
                                       " NaN query", " NaN value", " evicted"};

struct AttentionSize {
  int first_query;
  int queries;
  int heads;
  int kv_heads;
  int dim;
  Window key_window;
  Window value_window;
  Twist twist = Twist::kNone;
  int sliding = 0;

  int gap() const { return twist == Twist::kUnaligned ? 3 : 8; }
};

constexpr int kUnwritten = 3;

// The tokens after the last query's are NaN, as memory that was never written may be.
Heads Cache(Trial& trial, const AttentionSize& size, bool poisoned) {
  const int span = size.first_query + size.queries + kUnwritten;
  std::vector<float> values = trial.Values(size.kv_heads * span * size.dim);
  for (int head = 1; head <= size.kv_heads; ++head) {
    std::fill_n(&values[(head * span - kUnwritten) * size.dim], kUnwritten * size.dim, NAN);
  }
  if (poisoned) {
    const int token = size.first_query + size.queries / 2;
    values[token * size.dim + 1] = NAN;
    values[(token + 1) * size.dim - 2] = -INFINITY;
  }
  return AsStackedHeads(trial.Input(values, size.dim, size.gap()), size.kv_heads);
}

// They lie between their gates.
Heads Queries(Trial& trial, const AttentionSize& size) {
  const int width = 2 * size.heads * size.dim;
  std::vector<float> values =
      trial.Values(size.queries * width, size.twist == Twist::kSharp ? 6 : 1.5F);
  if (size.twist == Twist::kNanQuery) values[size.queries / 2 * width] = NAN;
  return AsHeads(trial.Input(values, width, size.gap()), size.heads).Directions(0, size.dim);
}

// One call for each pair of copies that the windows call for, merged as a layer merges them.
void Attend(Trial& trial, const AttentionSize& size) {
  const Matrix out = trial.Blank(size.queries, size.heads * size.dim, size.gap());
  const Matrix log_sum = trial.Blank(1, size.queries * size.heads, 0, Type::kF32);
  AttentionCall call{.queries = Queries(trial, size),
                     .first_query = size.first_query,
                     .out = AsHeads(out, size.heads),
                     .log_sum = log_sum.Row(0)};
  if (size.twist == Twist::kEvicted) {
    // The last head keeps nothing of its context.
    const int span = size.first_query + size.queries + kUnwritten;
    std::vector<uint8_t> dropped(size.kv_heads * span);
    for (int i = 0; i < size.kv_heads * span; ++i) {
      dropped[i] =
          i % span < size.first_query && (i % 3 > 0 || i / span == size.kv_heads - 1) ? 1 : 0;
    }
    call.dropped = trial.Array(dropped);
  }
  for (const bool high_keys : {false, true}) {
    for (const bool high_values : {false, true}) {
      if (high_keys && size.key_window.recent == 0) continue;
      if (high_values && size.value_window.recent == 0) continue;
      // Later calls are clean, so they must carry on a NaN that they only merge with.
      call.keys = Cache(trial, size, size.twist == Twist::kNanKey && !call.merge);
      call.values = Cache(trial, size, size.twist == Twist::kNanValue);
      call.mask = {{size.key_window, high_keys}, {size.value_window, high_values}};
      call.mask.sliding = size.sliding;
      trial.backend().Attend(call);
      call.merge = true;
      if (call.dropped != nullptr) continue;  // Only the merged result has a meaning.
      trial.Compare(out);
      trial.Compare(log_sum);
    }
  }
  if (call.dropped == nullptr) return;
  trial.Compare(out);
  trial.Compare(log_sum);
}

constexpr AttentionSize kSizes[] = {
    // Head sizes that have a fused CUDA kernel.
    {0, 1, 1, 1, 64},
    {0, 131, 3, 1, 64},
    {530, 33, 4, 2, 128},
    {70, 67, 4, 1, 256},
    {130, 2, 130, 1, 64},
    {200, 20, 7, 1, 64, {}, {}, Twist::kSharp},
    {0, 150, 2, 1, 64, {}, {16, 32}},
    {300, 70, 2, 2, 128, {8, 48}, {21, 1}},
    {100, 12, 8, 2, 256, {80, 1}, {80, 1}},
    {0, 9, 2, 1, 64, {32, 1}},
    {60, 9, 2, 1, 64, {}, {}, Twist::kNanKey},
    {60, 20, 2, 1, 128, {4, 1}, {}, Twist::kNanKey},
    {2, 9, 2, 1, 64, {4, 8}, {}, Twist::kNanQuery},
    {70, 1, 100, 1, 256, {}, {}, Twist::kNanValue},
    {50, 40, 4, 1, 64, {}, {6, 1}, Twist::kNanValue},
    {90, 150, 2, 1, 64, {}, {}, Twist::kNone, 37},
    {100, 70, 2, 1, 256, {8, 48}, {21, 1}, Twist::kNone, 40},
    // Others. The longest take several parts of queries and of keys.
    {40, 9, 4, 2, 64, {}, {}, Twist::kUnaligned},
    {250, 70, 7, 1, 80},
    {3, 40, 2, 2, 6},
    {0, 530, 2, 1, 8, {100, 1}},
    {2100, 3, 4, 2, 8, {}, {}, Twist::kSharp},
    {20, 90, 2, 1, 24, {40, 1}, {5, 64}},
    {60, 20, 2, 1, 96, {4, 1}, {}, Twist::kNanKey},
    {70, 1, 4, 2, 40, {}, {}, Twist::kNanValue},
    {50, 40, 4, 2, 40, {}, {6, 1}, Twist::kNanValue},
    {20, 90, 2, 1, 24, {40, 1}, {5, 64}, Twist::kNone, 33},
    {30, 9, 4, 1, 512},
    {150, 9, 4, 2, 64, {}, {}, Twist::kEvicted},
    {2100, 5, 2, 2, 8, {20, 1}, {5, 16}, Twist::kEvicted},
};

// Each has a call with keys enough for cuDNN.
constexpr int kFar = kFewestCudnnKeys;
constexpr AttentionSize kCudnnSizes[] = {
    {kFar + 30, 20, 4, 2, 64},
    {kFar + 300, 131, 2, 1, 128, {}, {}, Twist::kSharp},
    {kFar + 40, 9, 4, 1, 256, {}, {16, 8}},
    // A long window has a band on either side, and is merged.
    {kFar + 200, 20, 2, 2, 64, {kFar + 50, 1}},
    {kFar, 9, 2, 1, 64, {}, {}, Twist::kNanQuery},
    // More queries than the smallest CUDA scratch has room for.
    {kFar, 33, 128, 1, 64},
};

OperationCase MakeCase(const AttentionSize& size, std::optional<FastKernel> kernel) {
  return {"Attend",
          fmt::format("{}+{} tokens {}/{}x{} windows {} {}{}", size.first_query, size.queries,
                      size.heads, size.kv_heads, size.dim, size.key_window.recent,
                      size.value_window.recent, kTwistNames[static_cast<int>(size.twist)]),
          Accuracy::kRounded,
          [size](Trial& trial) { Attend(trial, size); },
          kernel,
          kernel == FastKernel::kCudnn};
}

}  // namespace

void AddAttentionCases(std::vector<OperationCase>& cases) {
  for (const AttentionSize& size : kSizes) {
    cases.push_back(MakeCase(size, AttentionKernelFor(size.dim)));
  }
  for (const AttentionSize& size : kCudnnSizes) cases.push_back(MakeCase(size, FastKernel::kCudnn));
}

}  // namespace kvlab
