#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/job/job.h"

namespace kvlab {

// The results of one arm on one span, token by token.
struct SpanTokens {
  std::string arm;
  SampleLabel sample;
  TokenFigures figures;
  // The members below are empty unless the client asked for the text.
  std::vector<int32_t> ids;  // The id of each scored token.
  // The text of each run of consecutive scored tokens. Each run is preceded by up to 200 bytes of
  // the text that leads up to it.
  std::string text;
  // Where each scored token starts in `text`, followed by where the last one ends.
  std::vector<int64_t> offsets;
  // Where each scored token ends in `text`. It is set only for samples with answers, because there
  // unscored text can lie between one scored token and the next.
  std::vector<int64_t> ends;

  int64_t End(size_t token) const { return ends.empty() ? offsets.at(token + 1) : ends.at(token); }
};

}  // namespace kvlab
