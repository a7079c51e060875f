#include "engine/checkpoint/encodings/packed.h"

namespace kvlab {
namespace {

constexpr std::string_view kWeightName = "weight";

[[noreturn]] void RejectLayout(const PackedModule& module, const std::string& name,
                               std::string_view dtype, const std::vector<int64_t>& shape) {
  const RawTensor& tensor = module.Use(name);
  module.Reject(name, fmt::format("is {} of shape [{}], but config.json implies {} of shape [{}]",
                                  Quoted(tensor.dtype), fmt::join(tensor.shape, ", "), dtype,
                                  fmt::join(shape, ", ")));
}

// Whether `groups.index` puts any column in another group than `column / groups.size`. Throws if it
// names a group that does not exist.
bool Reorders(const PackedModule& module, const std::string& name, const ColumnGroups& groups) {
  const auto at = [&](int64_t col) { return static_cast<int32_t>(WordAt(groups.index, col)); };
  // compressed-tensors fills an index with -1 until it has chosen an order.
  const bool unset = name == "weight_g_idx" && at(0) == -1;
  const int64_t count = groups.count();
  bool reorders = false;
  for (int64_t col = 0; col < groups.cols; ++col) {
    if (unset ? at(col) != -1 : at(col) < 0 || at(col) >= count) {
      module.Reject(name, fmt::format("puts input {} in group {}, but there are {} groups",
                                      unset ? 0 : col, unset ? -1 : at(col), count));
    }
    reorders = reorders || at(col) != col / groups.size;
  }
  return reorders && !unset;
}

}  // namespace

const char* PackedModule::Bytes(const std::string& name, std::string_view dtype,
                                const std::vector<int64_t>& shape) const {
  const RawTensor& tensor = Use(name);
  if (tensor.dtype != dtype || tensor.shape != shape) RejectLayout(*this, name, dtype, shape);
  return tensor.bytes.data();
}

StoredFloats PackedModule::Floats(const std::string& name,
                                  const std::vector<int64_t>& shape) const {
  const RawTensor& tensor = Use(name);
  const std::optional<Encoding> encoding = FloatEncoding(tensor.dtype);
  if (!encoding || (shape.empty() ? tensor.elements != 1 : tensor.shape != shape))
    RejectLayout(*this, name, "BF16, F16 or F32", shape);
  return {*encoding, tensor.bytes.data()};
}

bool ModuleHas(const TensorStore& store, const std::string& name, const std::string& tensor) {
  return name.ends_with(".weight") &&
         store.Find(name.substr(0, name.size() - kWeightName.size()) + tensor) != nullptr;
}

StoredMatrix PackedEncoding::Read(TensorStore& store, const MatrixRequest& request) {
  const auto& [name, rows, cols, part] = request;
  if (part.transposed || part.interleaved)
    store.Reject(name,
                 "is quantized, which is not supported in its transposed or interleaved form");
  const std::string prefix = name.substr(0, name.size() - kWeightName.size());
  StoredMatrix matrix = DecodedOnHost(request, Open({store, prefix, part.count * rows, cols}));
  matrix.first_row = part.index * rows;
  return matrix;
}

ColumnGroups PackedEncoding::GroupsOf(const PackedModule& module, int64_t size,
                                      const std::string& index) {
  ColumnGroups groups{module.cols, size};
  if (module.Find(index) == nullptr) return groups;
  groups.index = module.Bytes(index, "I32", {module.cols});
  auto checked = reorders_.find(groups.index);
  if (checked == reorders_.end())
    checked = reorders_.emplace(groups.index, Reorders(module, index, groups)).first;
  if (!checked->second) groups.index = nullptr;
  return groups;
}

}  // namespace kvlab
