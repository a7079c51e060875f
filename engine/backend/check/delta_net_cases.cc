#include <fmt/core.h>

#include <array>
#include <cmath>

#include "engine/backend/check/trial.h"

namespace kvlab {
namespace {

constexpr int kTaps = 4;

enum class NetOddity { kNone, kSlowDecay, kExtreme, kNan };
constexpr const char* kNetOddityNames[] = {"", " alike keys, slow decay", " extreme gates", " NaN"};

struct NetSize {
  int tokens;
  int key_heads;
  int value_heads;
  int dim;
  NetOddity oddity = NetOddity::kNone;
  int tiles = 1;

  int key_width() const { return key_heads * dim; }
  int value_width() const { return value_heads * dim; }
  int channels() const { return 2 * key_width() + value_width(); }
};

std::vector<float> Inputs(Trial& trial, const NetSize& size) {
  std::vector<float> input = trial.Values((size.tokens + kTaps - 1) * size.channels());
  const auto at = [&](int token, int channel) -> float& {
    return input[(token + kTaps - 1) * size.channels() + channel];
  };
  // The bias makes the keys point in similar directions, as real keys do, which is the hard case
  // for the chunked delta rule. It also keeps each query-key dot product away from 0, where
  // normalizing the output would magnify rounding errors.
  const float bias = size.oddity == NetOddity::kSlowDecay ? 3 : 1;
  for (int token = 1 - kTaps; token < size.tokens; ++token) {
    for (int channel = 0; channel < 2 * size.key_width(); ++channel) at(token, channel) += bias;
  }
  if (size.oddity == NetOddity::kNan) {
    // A backend may spread a NaN to earlier tokens of the same chunk. So each NaN is placed at a
    // chunk's first token, where it has no earlier token to spread to.
    at(32, 5) = NAN;
    at(64, size.key_width() + size.dim + 7) = NAN;
    at(32, 2 * size.key_width() + 2 * size.dim + 100) = NAN;
  }
  return input;
}

std::vector<float> Around(Trial& trial, float mean, float spread, int count) {
  std::vector<float> values = trial.Values(count, spread);
  for (float& value : values) value += mean;
  return values;
}

// Makes random multipliers near 1, because one large output would hide errors in the others.
std::vector<float> Factors(Trial& trial, int count) { return Around(trial, 1, 0.1F, count); }

// Returns the log of the rate at which each head's recurrent state decays. Some heads barely
// forget, and others forget everything at every token.
std::vector<float> DecayLogs(const NetSize& size) {
  std::vector<float> logs(size.value_heads);
  for (int head = 0; head < size.value_heads; ++head) {
    logs[head] = size.oddity == NetOddity::kSlowDecay ? -12.0F + 5.0F * head
                 : size.oddity == NetOddity::kExtreme ? std::array{-200.0F, 60.0F, 100.0F}[head % 3]
                                                      : -6.0F + 3.0F * (head % 4);
  }
  return logs;
}

void DeltaNet(Trial& trial, const NetSize& size) {
  const auto scale = [&](float value) { return trial.Array(std::vector<float>(size.dim, value)); };
  const auto dim = static_cast<float>(size.dim);
  const Matrix state = trial.Random(size.value_heads, size.dim * size.dim, 0, 1, Type::kF32);
  DeltaNetCall call{.conv = trial.Array(Around(trial, 0.25F, 0.2F, kTaps * size.channels())),
                    .mixed = trial.Blank(size.tokens, size.channels(), 8),
                    .query_scale = scale(1 / dim),
                    .key_scale = scale(1 / std::sqrt(dim)),
                    .length_epsilon = 1e-6F / dim,
                    .output_norm = trial.Array(Factors(trial, size.dim)),
                    .output_epsilon = 1e-6F};
  const int width = size.key_width();
  call.rule = {.queries = AsHeads(call.mixed.Cols(0, width), size.key_heads),
               .keys = AsHeads(call.mixed.Cols(width, width), size.key_heads),
               .values = AsHeads(call.mixed.Cols(2 * width, size.value_width()), size.value_heads),
               .a_log = trial.Array(DecayLogs(size)),
               .dt_bias = trial.Array(trial.Values(size.value_heads)),
               .state = state.Row(0)};
  for (int tile = 0; tile < size.tiles; ++tile) {
    const Matrix out = trial.Blank(size.tokens, size.value_width(), 8);
    call.input = trial.Input(Inputs(trial, size), size.channels(), 8);
    call.rule.a = trial.Random(size.tokens, size.value_heads, 1);
    call.rule.b = trial.Random(size.tokens, size.value_heads, 2,
                               size.oddity == NetOddity::kExtreme ? 100 : 2);
    call.rule.out = AsHeads(out, size.value_heads);
    call.gate = AsHeads(
        trial.Input(Factors(trial, size.tokens * size.value_width()), size.value_width(), 16),
        size.value_heads);
    trial.backend().DeltaNet(call);
    trial.CompareMatrices({out, state});
  }
}

}  // namespace

void AddDeltaNetCases(std::vector<OperationCase>& cases) {
  // With 5 value heads for each key head, a warp of the CUDA kernel must take a second head. The
  // last case is too long for the smallest CUDA scratch buffer, so it tests splitting the tokens
  // into parts.
  for (const NetSize& size : {NetSize{37, 2, 4, 16, NetOddity::kNone, 2},
                              {1, 1, 1, 128, NetOddity::kNone, 2},
                              {75, 2, 4, 128, NetOddity::kNone, 2},
                              {32, 1, 5, 128},
                              {70, 1, 3, 128, NetOddity::kExtreme},
                              {80, 3, 3, 128, NetOddity::kNan},
                              {4101, 1, 3, 128, NetOddity::kSlowDecay}}) {
    const std::string variant =
        fmt::format("{} tokens {}/{}x{}{}", size.tokens, size.value_heads, size.key_heads, size.dim,
                    kNetOddityNames[static_cast<int>(size.oddity)]);
    OperationCase& added = AddCase(cases, "DeltaNet", variant, Accuracy::kRounded, DeltaNet, size);
    added.for_kernel_only = size.dim == 128;
    if (added.for_kernel_only) added.kernel = FastKernel::kDeltaNet;
  }
}

}  // namespace kvlab
