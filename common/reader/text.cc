#include "common/reader/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

// Whether the text seems to be UTF-16. Without a byte-order mark, UTF-16 can pass for valid UTF-8,
// so it is recognized by nearly every second byte being a control character.
bool IsUtf16(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return true;
  if (bytes.find('\0') == std::string_view::npos) return false;
  std::array<size_t, 2> controls{};
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (static_cast<unsigned char>(bytes[i]) < ' ' && bytes[i] != '\n') ++controls[i % 2];
  }
  return 8 * std::max(controls[0], controls[1]) > 3 * bytes.size();
}

void CheckUtf8(std::string_view bytes, std::string_view label) {
  if (IsUtf16(bytes)) Refuse("{}:1: not UTF-8 text, but UTF-16; save the file as UTF-8", label);
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  for (int64_t offset = 0; offset < std::ssize(bytes);) {
    utf8proc_int32_t point = 0;
    const int64_t length = utf8proc_iterate(data + offset, std::ssize(bytes) - offset, &point);
    if (length <= 0) {
      Refuse("{}:{}: not UTF-8 text: byte 0x{:02x} at offset {}; save the file as UTF-8", label,
             1 + std::count(data, data + offset, '\n'), data[offset], offset);
    }
    offset += length;
  }
}

}  // namespace

std::string NormalizeText(std::string_view bytes, std::string_view label) {
  CheckUtf8(bytes, label);
  bytes = WithoutByteOrderMark(bytes);
  std::string text;
  text.reserve(bytes.size());
  char previous = 0;
  for (const char c : bytes) {
    if (c != '\n' || previous != '\r') text += c == '\r' ? '\n' : c;
    previous = c;
  }
  return text;
}

std::string ReadText(const std::filesystem::path& file, int64_t most_mib) {
  std::ifstream stream(file, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (stream.read(chunk.data(), chunk.size()) || stream.gcount() > 0) {
    bytes.append(chunk.data(), stream.gcount());
    if (std::ssize(bytes) > most_mib << 20) {
      Refuse("{} is larger than the limit of {} MiB", file.string(), most_mib);
    }
  }
  if (!stream.eof()) Refuse("cannot read {}: {}", file.string(), std::strerror(errno));
  return NormalizeText(bytes, file.string());
}

}  // namespace kvlab
