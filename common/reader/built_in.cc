#include "common/reader/built_in.h"

namespace kvlab {

std::span<const BuiltIn> BuiltIns() {
  static constexpr BuiltIn kBuiltIns[] = {
#include "built_in_rows.inc"
  };
  return kBuiltIns;
}

std::span<const BuiltIn> BuiltInTexts() {
  static const BuiltIn kTexts[] = {
#include "built_in_text_rows.inc"
  };
  return kTexts;
}

}  // namespace kvlab
