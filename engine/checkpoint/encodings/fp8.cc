// Reads FP8 (E4M3) weights. The tensor NAME holds the codes. The scales are in NAME_scale_inv or
// NAME_scale, and in both cases a weight is its code times its scale. There is one scale for the
// whole tensor, for each matrix in it, for each row, or for each rectangular block.

#include "engine/checkpoint/encodings/fp8.h"

#include <algorithm>
#include <array>

#include "engine/quant/stored_weights.h"

namespace kvlab {
namespace {

class Fp8Encoding final : public WeightEncoding {
 public:
  void SetBlock(const JsonField& block) {
    block_.clear();
    for (const JsonField& size : block.Items()) block_.push_back(size.Integer(1, 1 << 20));
  }

  void Configure(const JsonField& settings, ModelConfig& config) override {
    SetBlock(settings["weight_block_size"]);
    if (settings["activation_scheme"].given()) WarnOfActivations(config);
  }

  bool Holds(const TensorStore& store, const std::string& name) const override {
    const RawTensor* const codes = store.Find(name);
    return codes != nullptr && codes->dtype == "F8_E4M3";
  }

  StoredMatrix Read(TensorStore& store, const MatrixRequest& request) override {
    const auto& [name, rows, cols, part] = request;
    StoredMatrix matrix{Encoding::kFp8, rows, cols, store.UseMatrix(request)};
    matrix.interleaved = part.interleaved;
    const bool inverse = store.Find(name + "_scale_inv") != nullptr;
    const std::string scales_name = name + (inverse ? "_scale_inv" : "_scale");
    if (store.Find(scales_name) == nullptr)
      store.Reject(name, "is FP8, but its scale is missing: there is no {0}_scale_inv or {0}_scale",
                   name.substr(name.rfind('.') + 1));
    const RawTensor& grid = store.Use(scales_name);
    std::vector<float>& scales = scales_[name];
    if (scales.empty()) scales = FloatsOf(grid);
    // This matrix has `count` scales, stored in rows of `across` scales each.
    const int64_t count = grid.elements == 1 ? 1 : grid.elements / part.count;
    // ModelOpt stores block scales in the shape [rows of blocks, 1, columns of blocks, 1].
    const size_t rank = grid.shape.size();
    const bool spaced = rank == 4 && grid.shape[1] == 1 && grid.shape[3] == 1;
    const int64_t across = count > 1 && rank > 1 ? grid.shape[spaced ? 2 : rank - 1] : 1;
    matrix.block_rows = BlockSize(rows, count / across, 0);
    matrix.block_cols = BlockSize(cols, across, 1);
    const bool flattened = rank < 2 && count != 1 && count != rows;
    const bool swapped = block_.size() == 2 && across * across != count &&
                         (rows - 1) / block_[0] + 1 == across &&
                         ((cols - 1) / block_[1] + 1) * across == count;
    // Scales may not take more bytes than the codes, or they would overflow the upload buffer.
    const bool too_many = count > 1 && matrix.scale_bytes() > matrix.bytes();
    if (scales.empty() || flattened || swapped || too_many || part.transposed ||
        matrix.blocks() != count || (grid.elements > 1 && count * part.count != grid.elements)) {
      store.Reject(scales_name,
                   "is {} of shape [{}], which cannot be the block scales for {} rows of {}",
                   Quoted(grid.dtype), fmt::join(grid.shape, ", "), rows, cols);
    }
    matrix.scales = &scales[grid.elements == 1 ? 0 : part.index * count];
    if (name != kHeadTensor) return matrix;
    // The output head is read a few rows at a time. The backends' FP8 kernels cannot decode part of
    // a matrix, so the host decodes the head.
    return DecodedOnHost(request, [matrix](int64_t row, float* out) { Decode(matrix, row, out); });
  }

 private:
  static void Decode(const StoredMatrix& matrix, int64_t row, float* out) {
    static const std::array<float, 256> kLevels = [] {
      std::array<float, 256> levels{};
      for (unsigned code = 0; code < 256; ++code) levels[code] = Fp8Weight(code);
      return levels;
    }();
    const uint8_t* const codes = static_cast<const uint8_t*>(matrix.data) + row * matrix.cols;
    const float* scale = static_cast<const float*>(matrix.scales) +
                         row / matrix.block_rows * ((matrix.cols - 1) / matrix.block_cols + 1);
    for (int64_t first = 0; first < matrix.cols; first += matrix.block_cols) {
      const float factor = *scale++;
      const int64_t end = std::min(first + matrix.block_cols, matrix.cols);
      for (int64_t i = first; i < end; ++i) out[i] = kLevels[codes[i]] * factor;
    }
  }

  // Returns a block size that cuts `length` into `blocks` blocks, preferring config.json's size.
  int BlockSize(int64_t length, int64_t blocks, size_t axis) const {
    const int64_t stated = axis < block_.size() ? block_[axis] : length;
    if ((length - 1) / stated + 1 == blocks) return static_cast<int>(stated);
    return static_cast<int>(blocks > 0 && length % blocks == 0 ? length / blocks : 1);
  }

  std::vector<int64_t> block_;  // config.json's block size as [rows, columns], or empty.
  std::map<std::string, std::vector<float>> scales_;
};

}  // namespace

std::unique_ptr<WeightEncoding> MakeFp8Encoding() { return std::make_unique<Fp8Encoding>(); }

std::unique_ptr<WeightEncoding> MakeFp8EncodingWith(const JsonField& block) {
  auto encoding = std::make_unique<Fp8Encoding>();
  encoding->SetBlock(block);
  return encoding;
}

}  // namespace kvlab
