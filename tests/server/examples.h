#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <string>

#include "common/base/hash.h"
#include "common/job/lease.h"

// A small experiment and results that fit it, for the tests of the queue.
namespace kvlab::examples {

inline constexpr const char* kText = "some text";

inline Quantizer Signed(int bits, int group = 32) {
  return {.codec = {.grid = "signed", .bits = bits, .group = group}};
}

// One prepare job, then arms a and b on spans that end at 20 and 40.
inline Experiment SmallExperiment() {
  return {.name = "small",
          .model = {.source = "org/model"},
          .text = {"text.txt", Sha256(kText)},
          .spans = {.contexts = {8}, .scored = 4, .ends = {20, 40}},
          .arms = {{"a", Signed(4), Signed(4)}, {"b", Signed(4), Signed(2)}}};
}

inline Probe SmallProbe() { return {.name = "p", .groups = KeyGrouping::kSign, .count = 2}; }

// Token i has the id 100 + i.
inline Prepared PreparedFor(const Experiment& experiment) {
  Prepared prepared{.model = {experiment.model, "print"},
                    .caches = UniformCaches({3}, 2, 64),
                    .samples = CutSamples(experiment.spans)};
  prepared.tokens.resize(std::ranges::max(experiment.spans.ends));
  prepared.offsets.resize(prepared.tokens.size() + 1);
  std::iota(prepared.tokens.begin(), prepared.tokens.end(), 100);
  std::iota(prepared.offsets.begin(), prepared.offsets.end(), int64_t{1} << 32);
  return prepared;
}

inline ArmResult ResultWithKl(float kl) {
  return {.key_bits = 4.5,
          .value_bits = 2.5,
          .tokens = {{kl, kl, kl, kl}, {-1, -2, -3, -2}, {-1, -1, -1, -1}, {1, 0, 1, 1}},
          .layers = {{3, 0.125, 0.25}},
          .usage = {2, 3, int64_t{5} << 32, 7, "tiles"},
          .reading_bits = 3.5,
          .reading_value_bits = 2.5};
}

inline ProbeResult ProbeFigures() { return {.figures = {{"p", 3, "margin", 0.25}}}; }

// Matches a function that throws an Error of that kind, with `text` in its message.
inline auto Fails(ErrorKind kind, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::kind, kind),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    if (mkdtemp(path_.data()) == nullptr) Refuse("cannot create {}", path_);
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = testing::TempDir() + "kvlab-XXXXXX";
};

}  // namespace kvlab::examples
