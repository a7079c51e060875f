#include "engine/checkpoint/encodings/unpacking.h"

#include <algorithm>

#include "engine/quant/half.h"

namespace kvlab {
namespace {

// Eight codes fill kBits bytes.
template <int kBits>
void UnpackEights(const char* __restrict packed, int64_t eights, float* __restrict out) {
  for (int64_t i = 0; i < eights; ++i) {
    int32_t codes = 0;
    for (int byte = 0; byte < kBits; ++byte)
      codes |= static_cast<uint8_t>(packed[i * kBits + byte]) << (8 * byte);
    // Each code is masked where it lies, and then multiplied by a power of two. Shifting it down
    // instead would take a vector shift by a different amount in each lane, which SSE2 lacks.
    static constexpr auto kPlaces = [] {
      std::pair<std::array<int32_t, 8>, std::array<float, 8>> places{};
      for (int j = 0; j < 8; ++j) {
        places.first[j] = ((1 << kBits) - 1) << (j * kBits);
        places.second[j] = 1 / static_cast<float>(1 << (j * kBits));
      }
      return places;
    }();
    for (int j = 0; j < 8; ++j)
      out[8 * i + j] = static_cast<float>(codes & kPlaces.first[j]) * kPlaces.second[j];
  }
}

// Rounds a float to the precision of fp16 or bf16, but does not overflow where fp16 would. It adds
// and then subtracts a number so large that the addition rounds away the unwanted bits. That needs
// no branch, so the loops that call it can be vectorized.
class WeightRounder {
 public:
  explicit WeightRounder(Encoding type)
      : smallest_normal_(type == Encoding::kF16 ? 0x1p-14F : 0x1p-126F),
        shift_(type == Encoding::kF16 ? 0x1.8p13F : 0x1.8p16F) {}

  float operator()(float x) const {
    const float power = FloatOfBits(BitsOfFloat(x) & 0x7f800000U);
    const float large = (power > smallest_normal_ ? power : smallest_normal_) * shift_;
    return x + large - large;
  }

 private:
  float smallest_normal_;
  float shift_;
};

}  // namespace

void UnpackCodes(const char* __restrict packed, int bits, int64_t count, float* __restrict out) {
  const int64_t whole = count / 8 * 8;
  if (bits == 2) {
    UnpackEights<2>(packed, whole / 8, out);
  } else if (bits == 3) {
    UnpackEights<3>(packed, whole / 8, out);
  } else if (bits == 4) {
    for (int64_t i = 0; i < whole / 2; ++i) {
      const auto pair = static_cast<uint8_t>(packed[i]);
      out[2 * i] = static_cast<float>(pair & 15);
      out[2 * i + 1] = static_cast<float>(pair >> 4);
    }
  } else {
    for (int64_t i = 0; i < whole; ++i) out[i] = static_cast<uint8_t>(packed[i]);
  }
  for (int64_t i = whole; i < count; ++i) out[i] = static_cast<float>(CodeAt(packed, bits, i));
}

void UnpackSignedBytes(const char* __restrict bytes, int64_t count, float* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<int8_t>(bytes[i]);
}

void TurnWords(const char* words, int64_t lines, int64_t stride, int64_t width, int64_t out_stride,
               uint32_t* out) {
  constexpr int64_t kAhead = 16;  // The lines are too far apart for the CPU's own prefetching.
  for (int64_t i = 0; i < lines; ++i) {
    const char* const ahead = words + 4 * std::min(i + kAhead, lines - 1) * stride;
    for (int64_t byte = 0; byte < 4 * width; byte += 64) __builtin_prefetch(ahead + byte);
    __builtin_prefetch(ahead + 4 * width - 1);
    for (int64_t j = 0; j < width; ++j) out[j * out_stride + i] = WordAt(words, i * stride + j);
  }
}

void UnpackNibbles(const uint32_t* words, int shift, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i)
    out[i] = static_cast<float>(static_cast<int32_t>(words[i] >> shift & 15));
}

void UnpackPairs(const char* bytes, const PairLevels& levels, int64_t byte_count, float* out) {
  for (int64_t i = 0; i < byte_count; ++i)
    std::memcpy(out + 2 * i, levels[static_cast<uint8_t>(bytes[i])].data(), 2 * sizeof(float));
}

void ScaleSixteens(const char* scales, const std::array<float, 256>& factors, int64_t blocks,
                   float* numbers) {
  for (int64_t block = 0; block < blocks; ++block, numbers += 16) {
    const float factor = factors[static_cast<uint8_t>(scales[block])];
    for (int i = 0; i < 16; ++i) numbers[i] *= factor;
  }
}

void ScaleGroup(ScaleAndZero group, Encoding rounding, int64_t count, float* codes) {
  if (rounding == Encoding::kF32) {
    for (int64_t i = 0; i < count; ++i) codes[i] = (codes[i] - group.zero) * group.scale;
    return;
  }
  const WeightRounder round(rounding);
  for (int64_t i = 0; i < count; ++i) codes[i] = round((codes[i] - group.zero) * group.scale);
}

void ScaleRow(const ColumnGroups& groups, std::span<const ScaleAndZero> scales, Encoding rounding,
              float* codes) {
  const int64_t cols = groups.cols;
  if (groups.index == nullptr) {
    for (int64_t group = 0, first = 0; first < cols; ++group, first += groups.size)
      ScaleGroup(scales[group], rounding, std::min(groups.size, cols - first), codes + first);
    return;
  }
  // The group numbers in `groups.index` have been checked, but they lie in a mapped file that may
  // have changed since. So they are clamped to the last group.
  const auto last = static_cast<uint32_t>(scales.size() - 1);
  const char* const index = groups.index;
  for (int64_t i = 0; i < cols; ++i) {
    const ScaleAndZero& group = scales[std::min(WordAt(index, i), last)];
    codes[i] = (codes[i] - group.zero) * group.scale;
  }
  if (rounding != Encoding::kF32) ScaleGroup({}, rounding, cols, codes);
}

}  // namespace kvlab
