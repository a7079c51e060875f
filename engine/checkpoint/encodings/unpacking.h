#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "engine/quant/stored_matrix.h"

// The inner loops that the encodings share. A row is decoded in two steps: its codes are unpacked
// into floats, which are then scaled in place. No pointer to stored bytes needs to be aligned.
namespace kvlab {

inline uint32_t WordAt(const char* words, int64_t index) {
  uint32_t word = 0;
  std::memcpy(&word, words + 4 * index, sizeof word);
  return word;
}

// Returns how many 32-bit words `count` codes take.
inline int64_t WordsFor(int64_t count, int bits) { return (count * bits + 31) / 32; }

// The next two read unsigned codes of 2, 3, 4 or 8 bits, which fill each byte from its lowest bit.
inline unsigned CodeAt(const char* packed, int bits, int64_t index) {
  const int64_t bit = index * bits;
  unsigned window = static_cast<uint8_t>(packed[bit / 8]);
  if (bit % 8 + bits > 8) window |= static_cast<uint8_t>(packed[bit / 8 + 1]) << 8;
  return window >> (bit % 8) & ((1U << bits) - 1);
}
void UnpackCodes(const char* packed, int bits, int64_t count, float* out);

void UnpackSignedBytes(const char* bytes, int64_t count, float* out);

// Copies the first `width` words of each of `lines` lines, which start `stride` words apart, and
// transposes them. Word j of line i goes to out[j * out_stride + i].
void TurnWords(const char* words, int64_t lines, int64_t stride, int64_t width, int64_t out_stride,
               uint32_t* out);

// Extracts from each word the 4-bit code that starts at bit `shift`.
void UnpackNibbles(const uint32_t* words, int shift, int64_t count, float* out);

// A byte holds two 4-bit codes. For each possible byte, this table has the two numbers that the
// codes stand for, in the order of their columns.
using PairLevels = std::array<std::array<float, 2>, 256>;
void UnpackPairs(const char* bytes, const PairLevels& levels, int64_t byte_count, float* out);

// Multiplies each block of 16 numbers by the factor that its byte of `scales` selects.
void ScaleSixteens(const char* scales, const std::array<float, 256>& factors, int64_t blocks,
                   float* numbers);

// The weights of a group are (code - zero) * scale.
struct ScaleAndZero {
  float scale = 1;
  float zero = 0;
};

// Says which of a row's columns share a scale.
struct ColumnGroups {
  int64_t count() const { return (cols - 1) / size + 1; }

  int64_t cols = 0;
  int64_t size = 0;  // The columns in a group. The last group may be short.
  // The group of each column as an int32, or null if each group's columns are consecutive.
  const char* index = nullptr;
};

// The next two turn codes into weights in place, and round them to the precision of `rounding`.
void ScaleGroup(ScaleAndZero group, Encoding rounding, int64_t count, float* codes);
void ScaleRow(const ColumnGroups& groups, std::span<const ScaleAndZero> scales, Encoding rounding,
              float* codes);

}  // namespace kvlab
