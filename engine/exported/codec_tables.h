#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/experiment/cache_shape.h"
#include "engine/cache/fitted.h"

// Says which fitted arrays ("tables") a codec has, and what they may hold.
namespace kvlab {

struct CodecTable {
  std::string name;  // Such as "values/high/dictionary".
  std::vector<float> FittedCodec::*values;
  std::vector<int64_t> shape;
};

// Returns the start of the tables' names, such as "values/high/". `high` is true for the codec of
// the tokens that are kept at higher precision.
std::string TablePrefix(Side side, bool high);

std::vector<CodecTable> CodecTables(const Codec& codec, Side side, bool high,
                                    const CacheShape& cache);

// Refuses an array that cannot serve as `table`. The message is a phrase such as "is not
// orthonormal", to which the caller prepends the array's name.
void CheckTable(const CodecTable& table, const std::vector<int64_t>& shape,
                const std::vector<float>& values);

}  // namespace kvlab
