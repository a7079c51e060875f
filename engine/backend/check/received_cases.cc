#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/backend/check/trial.h"

namespace kvlab {
namespace {

// What is unusual about a case. A sink takes all but about 1e-5 of each query's attention from any
// other token. Huge scores overflow exp(). Poison goes into the token of the tile's middle query.
enum class ReceivedTwist { kNone, kUnaligned, kSink, kHuge, kNanKey, kNanQuery };
constexpr const char* kReceivedTwistNames[] = {"",      " unaligned", " sink",
                                               " huge", " NaN key",   " NaN query"};

struct ReceivedSize {
  int first_query;
  int queries;
  int heads;
  int kv_heads;
  int dim;
  Window key_window;
  WindowPart counted;
  ReceivedTwist twist = ReceivedTwist::kNone;
  int sliding = 0;  // With a window, each head also has a sink logit.

  int gap() const { return twist == ReceivedTwist::kUnaligned ? 3 : 8; }
  int written() const { return first_query + queries; }
  int span() const { return written() + 3; }
};

// Twists steer the scores through the last direction, where every query has this value.
constexpr float kSteering = 8;

// Huge scores are made of coarse values, so that the products' own rounding does not count.
std::vector<float> Values(Trial& trial, const ReceivedSize& size, int count) {
  std::vector<float> values = trial.Values(count);
  if (size.twist == ReceivedTwist::kHuge) {
    for (float& value : values) value = std::round(4 * value) / 4;
  }
  return values;
}

// The tokens after the last query's are NaN, as memory that was never written may be.
Heads Keys(Trial& trial, const ReceivedSize& size, bool poisoned) {
  std::vector<float> values = Values(trial, size, size.kv_heads * size.span() * size.dim);
  const float per_score = std::sqrt(static_cast<float>(size.dim)) / kSteering;
  for (int row = 0; row < size.kv_heads * size.span(); ++row) {
    const int token = row % size.span();
    float& last = values[(row + 1) * size.dim - 1];
    if (size.twist == ReceivedTwist::kSink) last = token == 0 ? 12 * per_score : 0;
    if (size.twist == ReceivedTwist::kHuge) last = 96 * per_score;
    if (token >= size.written()) std::fill_n(&values[row * size.dim], size.dim, NAN);
  }
  if (poisoned) values[(size.first_query + size.queries / 2) * size.dim] = NAN;
  return AsStackedHeads(trial.Input(values, size.dim, size.gap()), size.kv_heads);
}

// They lie between their gates.
Heads Queries(Trial& trial, const ReceivedSize& size) {
  const int width = 2 * size.heads * size.dim;
  std::vector<float> values = Values(trial, size, size.queries * width);
  if (size.twist == ReceivedTwist::kSink || size.twist == ReceivedTwist::kHuge) {
    for (int i = size.dim; i <= size.queries * width; i += size.dim) values[i - 1] = kSteering;
  }
  if (size.twist == ReceivedTwist::kNanQuery) values[size.queries / 2 * width] = NAN;
  return AsHeads(trial.Input(values, width, size.gap()), size.heads).Directions(0, size.dim);
}

// What each token gains is judged on its own, however little that is beside its neighbours' gains
// or its earlier sum. One that gains nothing must keep its bits.
void AddReceived(Trial& trial, const ReceivedSize& size) {
  const int count = size.kv_heads * size.span();
  std::vector<double> earlier(count);
  for (int i = 0; i < count; ++i) earlier[i] = (1 + i % 7) / 3.0;
  ReceivedCall call;
  call.queries = Queries(trial, size);
  call.first_query = size.first_query;
  call.keys = Keys(trial, size, false);
  call.key_window = size.key_window;
  if (size.key_window.recent > 0) {
    call.recent_keys = Keys(trial, size, size.twist == ReceivedTwist::kNanKey);
  }
  call.counted = size.counted;
  call.sliding = size.sliding;
  if (size.sliding > 0) call.sinks = trial.Array(trial.Values(size.heads, 3));
  call.sums = trial.Array(earlier);
  trial.backend().AddAttentionReceived(call);

  std::vector<double> gains = DownloadAll(trial.backend(), call.sums, count);
  for (int i = 0; i < count; ++i) gains[i] -= earlier[i];
  trial.Compare({1, std::move(gains)});
}

constexpr WindowPart Inside(int recent, int block) { return {{recent, block}, true}; }
constexpr WindowPart Before(int recent, int block) { return {{recent, block}, false}; }

constexpr ReceivedSize kReceivedSizes[] = {
    // Head sizes that have fused CUDA kernels.
    {0, 1, 1, 1, 64},
    {0, 270, 1, 1, 64},
    {150, 33, 6, 2, 128},
    {130, 99, 2, 1, 256, {}, {}, ReceivedTwist::kSink},
    {70, 20, 3, 1, 64, {}, {}, ReceivedTwist::kHuge},
    {0, 150, 2, 1, 64, {16, 32}, Inside(16, 32)},
    {300, 70, 2, 2, 128, {21, 1}, Inside(8, 48), ReceivedTwist::kSink},
    {100, 12, 8, 2, 256, {40, 1}},
    {10, 290, 1, 1, 64, {}, Inside(200, 16)},
    {30, 50, 2, 1, 64, {9, 4}, Before(40, 8)},
    {0, 9, 2, 1, 64, {32, 1}},
    {60, 20, 2, 1, 128, {4, 1}, Inside(6, 1), ReceivedTwist::kNanKey},
    {20, 9, 4, 2, 64, {}, Inside(4, 8), ReceivedTwist::kNanQuery},
    {270, 150, 4, 2, 64, {}, {}, ReceivedTwist::kNone, 37},
    {20, 70, 2, 1, 128, {9, 4}, Inside(16, 32), ReceivedTwist::kNone, 30},
    // Others. The longest take several parts of queries and of keys.
    {40, 9, 4, 2, 64, {5, 1}, {}, ReceivedTwist::kUnaligned},
    {3, 40, 2, 2, 6},
    {250, 70, 14, 2, 24, {}, {}, ReceivedTwist::kSink},
    {70, 20, 3, 1, 16, {}, {}, ReceivedTwist::kHuge},
    {0, 530, 2, 1, 8, {100, 1}, Inside(30, 64)},
    {2100, 3, 4, 2, 8},
    {30, 50, 2, 1, 80, {9, 4}, Before(40, 8)},
    {60, 20, 2, 1, 96, {4, 1}, Inside(6, 1), ReceivedTwist::kNanKey},
    {20, 9, 4, 2, 40, {}, Inside(4, 8), ReceivedTwist::kNanQuery},
    {500, 70, 4, 2, 24, {9, 4}, Inside(16, 32), ReceivedTwist::kNone, 30},
};

}  // namespace

void AddReceivedCases(std::vector<OperationCase>& cases) {
  for (const ReceivedSize& size : kReceivedSizes) {
    cases.push_back(
        {"AddAttentionReceived",
         fmt::format("{}+{} tokens {}/{}x{} window {} counted {} {}{}", size.first_query,
                     size.queries, size.heads, size.kv_heads, size.dim, size.key_window.recent,
                     size.counted.inside ? "inside" : "before", size.counted.window.recent,
                     kReceivedTwistNames[static_cast<int>(size.twist)]),
         Accuracy::kFp32, [size](Trial& trial) { AddReceived(trial, size); },
         AttentionKernelFor(size.dim)});
  }
}

}  // namespace kvlab
