#include "engine/checkpoint/tensor_store.h"

#include "engine/quant/stored_weights.h"

namespace kvlab {
namespace {

// Only the shapes that transformers uses are accepted. Another shape with as many elements shows
// that some tool has rearranged the model, and it may have changed more than the shape.
bool HasShape(const RawTensor& tensor, const MatrixRequest& request) {
  const auto& [name, rows, cols, part] = request;
  const auto is = [&](const std::vector<int64_t>& shape) { return tensor.shape == shape; };
  if (rows <= 0 || cols <= 0) return false;
  if (part.transposed) return is({part.count, cols, rows});
  const int64_t all_rows = part.count * rows;
  if (is({all_rows, cols}) || is({part.count, rows, cols})) return true;
  if (cols == 1 && (is({all_rows}) || is({part.count, rows}))) return true;
  // The only other valid shapes are those of a depthwise convolution's kernel and of a scalar.
  return is({all_rows, 1, cols}) || (all_rows == 1 && cols == 1 && tensor.shape.empty());
}

}  // namespace

std::optional<Encoding> FloatEncoding(std::string_view dtype) {
  if (dtype == "BF16") return Encoding::kBf16;
  if (dtype == "F16") return Encoding::kF16;
  if (dtype == "F32") return Encoding::kF32;
  return std::nullopt;
}

std::vector<float> FloatsOf(const RawTensor& tensor) {
  const std::optional<Encoding> encoding = FloatEncoding(tensor.dtype);
  std::vector<float> values(encoding ? tensor.elements : 0);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = StoredWeight({*encoding, 1, tensor.elements, tensor.bytes.data()}, i);
  return values;
}

const RawTensor* TensorStore::Find(const std::string& name) const {
  const auto entry = tensors.find(FullName(name));
  return entry == tensors.end() ? nullptr : &entry->second;
}

const RawTensor& TensorStore::Use(const std::string& name) {
  const RawTensor* const tensor = Find(name);
  if (tensor == nullptr) Reject(name, "is missing");
  used.insert(FullName(name));
  return *tensor;
}

const char* TensorStore::UseMatrix(const MatrixRequest& request) {
  const auto& [name, rows, cols, part] = request;
  const RawTensor& tensor = Use(name);
  if (HasShape(tensor, request))
    return tensor.bytes.data() + tensor.bytes.size() / part.count * part.index;
  Reject(name, "has shape [{}], but config.json implies {}{} rows of {}{}",
         fmt::join(tensor.shape, ", "), part.count > 1 ? fmt::format("{} times ", part.count) : "",
         part.transposed ? cols : rows, part.transposed ? rows : cols,
         tensor.elements == part.count * rows * cols
             ? "; another tool has laid it out in its own way, so use the original checkpoint"
             : "");
}

}  // namespace kvlab
