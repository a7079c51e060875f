#pragma once

#include <nlohmann/json.hpp>

#include "common/results/table.h"

namespace kvlab {

using Json = nlohmann::ordered_json;

// One object for each row.
Json RowsJson(const TextTable& table);

// Indented and in ASCII, with a last line feed. What is not UTF-8 is replaced.
inline std::string Dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace kvlab
