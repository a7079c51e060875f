#pragma once

#include <span>
#include <string_view>

namespace kvlab {

struct BuiltIn {
  std::string_view name;
  std::string_view text;
};

// The files of experiments/, each under its name less ".toml".
std::span<const BuiltIn> BuiltIns();

// The files of common/reader/texts/. A source names one as kBuiltInTextPrefix and its name.
std::span<const BuiltIn> BuiltInTexts();
inline constexpr std::string_view kBuiltInTextPrefix = "kvlab:";

}  // namespace kvlab
