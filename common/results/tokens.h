#pragma once

#include <cstdint>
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
  std::vector<int32_t> ids;  // The id of each scored token.
  std::string text;          // The scored tokens' bytes, after up to 200 that precede them.
  // Where each scored token starts in `text`, followed by where the last one ends.
  std::vector<int64_t> offsets;
  // Where each scored token ends. Only samples with answers need it, as text lies between answers.
  std::vector<int64_t> ends;

  int64_t End(size_t token) const { return ends.empty() ? offsets.at(token + 1) : ends.at(token); }
};

}  // namespace kvlab
