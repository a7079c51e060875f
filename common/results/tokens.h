#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/job/job.h"

namespace kvlab {

// What is stored of one arm on one span, token by token.
struct SpanTokens {
  std::string arm;
  SampleLabel sample;
  TokenFigures figures;
  // These are empty unless text was asked for.
  std::vector<int32_t> ids;  // [scored]: the true tokens.
  std::string text;          // The scored tokens' bytes, after up to 200 that precede them.
  // [scored + 1]: where each starts in `text`, and the last one ends.
  std::vector<int64_t> offsets;
};

}  // namespace kvlab
