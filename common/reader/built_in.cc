#include "common/reader/built_in.h"

namespace kvlab {

std::span<const BuiltIn> BuiltIns() {
  static constexpr BuiltIn kBuiltIns[] = {
#include "built_in_rows.inc"
  };
  return kBuiltIns;
}

}  // namespace kvlab
