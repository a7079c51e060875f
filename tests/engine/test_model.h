#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "common/base/files.h"
#include "common/results/figures.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/eval/span_runner.h"
#include "engine/fit/arm_format.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvlab {

inline const std::string kTestData = KVLAB_SOURCE_DIR "/tests/data/";
inline const ProgressSink kIgnoreProgress = [](const Progress&) {};

inline std::unique_ptr<WeightSource> OpenWeights(const std::string& folder, Weights format) {
  return OpenCheckpoint(folder)->OpenWeights(format, {});
}

// A span of the tiny model's text, whose tokenizer the other fixtures share.
inline Span TestSpan(int64_t context, int64_t scored, int64_t end) {
  const std::string folder = kTestData + "golden/tiny-qwen35/";
  const std::vector<int32_t> ids =
      Tokenizer(ReadFile(folder + "tokenizer.json")).Encode(ReadFile(folder + "text.txt")).ids;
  return {.tokens = {ids.begin() + end - context - scored, ids.begin() + end}, .context = context};
}

inline Arm SignedArm(int key_bits, int value_bits) {
  return {.name = "signed",
          .keys = {{.grid = "signed", .bits = key_bits}},
          .values = {{.grid = "signed", .bits = value_bits}}};
}

}  // namespace kvlab
