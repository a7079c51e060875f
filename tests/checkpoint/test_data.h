#pragma once

#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

#include "common/base/error.h"
#include "common/base/files.h"

namespace kvlab {

// A file that make_data.py wrote.
inline std::string TestData(const std::string& name) {
  return ReadFile(std::filesystem::path(KVLAB_SOURCE_DIR) / "tests/checkpoint/data" / name);
}

template <typename Number>
std::vector<Number> TestNumbers(const std::string& name) {
  std::istringstream stream(TestData(name));
  std::vector<Number> numbers;
  for (double number = 0; stream >> number;) numbers.push_back(static_cast<Number>(number));
  return numbers;
}

// `text` with the first `from` in it replaced.
inline std::string Edited(std::string text, const std::string& from, const std::string& to) {
  const size_t at = text.find(from);
  if (at == std::string::npos) Fail(ErrorKind::kInternal, "the test's text has no {}", from);
  return text.replace(at, from.size(), to);
}

}  // namespace kvlab
