#include "engine/checkpoint/nf4.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "engine/quant/stored_weights.h"

namespace kvlab {
namespace {

using Block = std::array<float, kNf4Block>;
using Midpoints = std::array<float, 15>;

Midpoints LevelMidpoints() {
  Midpoints midpoints{};
  for (int i = 0; i < std::ssize(midpoints); ++i)
    midpoints[i] = (Nf4Level(i) + Nf4Level(i + 1)) / 2;
  return midpoints;
}

// Zeros stand for what lies past the matrix's end.
Block LoadBlock(const StoredMatrix& weights, int64_t first) {
  const int64_t count = std::min<int64_t>(kNf4Block, weights.size() - first);
  const auto* bytes = static_cast<const char*>(weights.data);
  Block block{};
  if (!weights.flat()) {
    for (int64_t i = first; i < first + count; ++i)
      block[i - first] = WeightAt(weights, i / weights.cols, static_cast<int>(i % weights.cols));
    return block;
  }
  if (weights.encoding == Encoding::kF32) {
    std::memcpy(block.data(), bytes + first * 4, count * 4);
    return block;
  }
  std::array<uint16_t, kNf4Block> halves{};
  std::memcpy(halves.data(), bytes + first * 2, count * 2);
  if (weights.encoding == Encoding::kBf16) {
    for (int i = 0; i < kNf4Block; ++i) block[i] = Bf16ToFloat(halves[i]);
  } else {
    for (int i = 0; i < kNf4Block; ++i) block[i] = Fp16ToFloat(halves[i]);
  }
  return block;
}

// Magnitudes order as their bits do, and there a NaN is the largest.
float AbsMax(const Block& block) {
  int32_t largest = 0;
  for (const float weight : block) {
    largest = std::max(largest, std::bit_cast<int32_t>(std::abs(weight)));
  }
  return std::bit_cast<float>(largest);
}

void PackCodes(const Block& block, float absmax, const Midpoints& midpoints, uint8_t* packed) {
  const float reciprocal = 1 / std::max(absmax, 1e-38F);
  std::array<int32_t, kNf4Block> codes{};
  for (int i = 0; i < kNf4Block; ++i) {
    const float scaled = block[i] * reciprocal;
    for (const float midpoint : midpoints) codes[i] += scaled > midpoint ? 1 : 0;
  }
  for (int i = 0; i < kNf4Block / 2; ++i) {
    packed[i] = static_cast<uint8_t>(codes[2 * i] << 4 | codes[2 * i + 1]);
  }
}

}  // namespace

Nf4Matrix::Nf4Matrix(const StoredMatrix& weights)
    : rows_(weights.rows),
      cols_(weights.cols),
      absmax_((weights.size() + kNf4Block - 1) / kNf4Block),
      codes_(absmax_.size() * kNf4Block / 2) {
  const Midpoints midpoints = LevelMidpoints();
  const int64_t blocks = std::ssize(absmax_);
#pragma omp parallel for schedule(static)
  for (int64_t i = 0; i < blocks; ++i) {
    const Block block = LoadBlock(weights, i * kNf4Block);
    absmax_[i] = AbsMax(block);
    PackCodes(block, absmax_[i], midpoints, &codes_[i * kNf4Block / 2]);
  }
}

}  // namespace kvlab
