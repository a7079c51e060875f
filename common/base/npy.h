#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// These helpers read and write NumPy's .npy files.
namespace kvlab {

inline constexpr std::string_view kNpyFloat32 = "<f4";
inline constexpr std::string_view kNpyInt32 = "<i4";

// Whether `bytes` start with the magic number of a .npy file. Nothing else is checked.
bool IsNpyFile(std::string_view bytes);

// Returns the bytes that precede the elements of an array in C order.
std::string NpyHeader(std::string_view type, const std::vector<int64_t>& shape);

std::string EncodeNpy(const std::vector<int64_t>& shape, std::span<const float> values);

struct FloatArray {
  std::vector<int64_t> shape;
  std::vector<float> values;  // In C order.
};

// Reads an array of float32 or float64, in C or Fortran order. Any other file is refused with a
// message that the caller prefixes with the file's name, such as "is cut short".
FloatArray DecodeNpy(std::string_view file);

}  // namespace kvlab
