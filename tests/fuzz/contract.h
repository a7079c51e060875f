#pragma once

#include <utf8proc.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab::fuzz {

// Its exception is no kvlab::Error, so it cannot pass for a refusal.
inline void Require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("broken: ") + promise);
}

// `bytes` less those that are not UTF-8.
inline std::string Utf8Only(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    int32_t code = 0;
    const int64_t length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes), &code);
    if (length > 0) text += bytes.substr(0, length);
    bytes.remove_prefix(length > 0 ? length : 1);
  }
  return text;
}

// Whether `read` accepts its input. The only other outcome allowed is a refusal fit to show.
template <typename Read>
bool Accepts(const Read& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput) throw;
    const std::string message = error.what();
    Require(message.size() < 2000, "a refusal is short");
    Require(message == Printable(Utf8Only(message)), "a refusal is one line of UTF-8");
    return false;
  }
}

}  // namespace kvlab::fuzz
