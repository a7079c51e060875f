#include "engine/backend/check/trial.h"

#include <algorithm>

#include "engine/backend/owned_matrix.h"
#include "engine/quant/half.h"

namespace kvlab {

std::vector<float> Trial::Values(int64_t count, float scale) {
  // Numbers are picked from a fixed pool, because every worker runs the cases when it starts.
  // Generating each normally distributed number afresh would take half of the cases' running time.
  static const std::vector<float> kNormal = [] {
    std::mt19937 random(1);
    std::vector<float> pool(1 << 16);
    std::ranges::generate(
        pool, [&, normal = std::normal_distribution<float>()]() mutable { return normal(random); });
    return pool;
  }();
  std::vector<float> values(count);
  for (float& value : values) value = scale * kNormal[random_() & 0xffff];
  return values;
}

std::vector<int32_t> Trial::UnevenGroups(int64_t count, int groups) {
  std::vector<int32_t> result(count);
  for (int32_t& group : result) {
    const auto choices = random_() % groups + 1;
    group = static_cast<int32_t>(random_() % choices);
  }
  result.back() = groups - 1;
  return result;
}

void* Trial::Bytes(int64_t count) {
  return buffers_.emplace_back(backend_.Allocate(count, Place::kDevice)).get();
}

Matrix Trial::Input(std::vector<float> values, int64_t cols, int gap, std::optional<Type> type) {
  if (type.value_or(rounding_) == Type::kBf16) {
    for (float& value : values) value = Bf16ToFloat(FloatToBf16(value));
  }
  Matrix whole{nullptr, type.value_or(backend_.traits().type), std::ssize(values) / cols,
               gap + cols, gap + cols};
  whole.data = Bytes(whole.bytes());
  std::vector<float> spaced(whole.rows * whole.cols, NAN);
  for (int64_t row = 0; row < whole.rows; ++row) {
    std::copy_n(&values[row * cols], cols, &spaced[row * whole.cols + gap]);
  }
  UploadFloats(backend_, spaced, whole);
  return whole.Cols(gap, cols);
}

void Trial::CompareMatrices(std::initializer_list<Matrix> matrices) {
  for (const Matrix& x : matrices) {
    const std::vector<float> values = DownloadFloats(backend_, x.Cols(x.cols - x.stride, x.stride));
    Compare({x.stride, {values.begin(), values.end()}});
  }
}

void Trial::CompareIndices(int64_t count, const std::function<void(int32_t*)>& write) {
  int32_t* array = Array(std::vector<int32_t>(count + 1, -1));
  write(array);
  const std::vector<int32_t> indices = DownloadAll(backend_, array, count + 1);
  Compare({count + 1, {indices.begin(), indices.end()}});
}

}  // namespace kvlab
