#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/tokenizer/nfc.h"

namespace kvlab {

// One step that rewrites a text: NFC, or else a prefix and a replacement, in that order.
struct Rewrite {
  bool nfc = false;
  std::string prefix;  // An empty text gets none.
  std::string from;    // Empty: nothing is replaced.
  std::string to;
};

NormalizedText Rewritten(std::string_view text, const std::vector<Rewrite>& steps);

}  // namespace kvlab
