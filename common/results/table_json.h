#pragma once

#include <nlohmann/json.hpp>

#include "common/results/table.h"

namespace kvlab {

using Json = nlohmann::ordered_json;

Json RowsJson(const TextTable& table);

// Returns indented ASCII text that ends in a line feed. Bytes that are not UTF-8 are replaced.
inline std::string Dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace kvlab
