// Reads FP8 (E4M3) weights. The tensor NAME holds the codes, and NAME_scale_inv the scales. There
// is one scale for the whole tensor, for each matrix in it, or for each rectangular block.

#include "engine/checkpoint/encoding.h"

namespace kvlab {
namespace {

class Fp8Encoding final : public WeightEncoding {
 public:
  void Configure(const JsonField& settings, ModelConfig& /*config*/) override {
    block_.clear();
    for (const JsonField& size : settings["weight_block_size"].Items())
      block_.push_back(size.Integer(1, 1 << 20));
  }

  bool Holds(const TensorStore& store, const std::string& name) const override {
    const RawTensor* const codes = store.Find(name);
    return codes != nullptr && codes->dtype == "F8_E4M3";
  }

  StoredMatrix Read(TensorStore& store, const MatrixRequest& request) override {
    const auto& [name, rows, cols, part] = request;
    StoredMatrix matrix{Encoding::kFp8, rows, cols, store.UseMatrix(request)};
    matrix.interleaved = part.interleaved;
    const RawTensor& grid = store.Use(name + "_scale_inv");
    std::vector<float>& scales = scales_[name];
    if (scales.empty()) scales = FloatsOf(grid);
    // This matrix has `count` scales, stored in rows of `across` scales each.
    const int64_t count = grid.elements == 1 ? 1 : grid.elements / part.count;
    const int64_t across = count > 1 && grid.shape.size() > 1 ? grid.shape.back() : 1;
    matrix.block_rows = BlockSize(rows, count / across, 0);
    matrix.block_cols = BlockSize(cols, across, 1);
    const bool flattened = grid.shape.size() < 2 && count != 1 && count != rows;
    const bool swapped = block_.size() == 2 && across * across != count &&
                         (rows - 1) / block_[0] + 1 == across &&
                         ((cols - 1) / block_[1] + 1) * across == count;
    // Scales may not take more bytes than the codes, or they would overflow the upload buffer.
    const bool too_many = count > 1 && matrix.scale_bytes() > matrix.bytes();
    if (scales.empty() || flattened || swapped || too_many || part.transposed ||
        matrix.blocks() != count || (grid.elements > 1 && count * part.count != grid.elements)) {
      store.Reject(name + "_scale_inv",
                   "is {} of shape [{}], which cannot be the block scales for {} rows of {}",
                   Quoted(grid.dtype), fmt::join(grid.shape, ", "), rows, cols);
    }
    matrix.scales = &scales[grid.elements == 1 ? 0 : part.index * count];
    return matrix;
  }

 private:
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

}  // namespace kvlab
