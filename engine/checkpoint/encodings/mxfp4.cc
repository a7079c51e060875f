// Reads MXFP4 expert weights as gpt-oss stores them. The tensor NAME_blocks has two 4-bit codes in
// each byte, and NAME_scales has an exponent for each block of 32 weights.

#include "engine/checkpoint/encoding.h"

namespace kvlab {
namespace {

class Mxfp4Encoding final : public WeightEncoding {
 public:
  void Configure(const JsonField& settings, ModelConfig& config) override {
    if (!config.layers[0].experts)
      settings["quant_method"].Reject("that is supported only for experts");
  }

  bool Holds(const TensorStore& store, const std::string& name) const override {
    return store.Find(name + "_blocks") != nullptr;
  }

  StoredMatrix Read(TensorStore& store, const MatrixRequest& request) override {
    const TensorPart& part = request.part;
    const auto bytes = [&](const char* suffix, const std::vector<int64_t>& shape) {
      const RawTensor& tensor = store.Use(request.name + suffix);
      if (tensor.dtype != "U8" || tensor.shape != shape || request.cols % kMxfp4Block != 0) {
        store.Reject(request.name + suffix,
                     "is {} of shape [{}], but config.json implies U8 of shape [{}]",
                     Quoted(tensor.dtype), fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
      }
      return tensor.bytes.data() + tensor.bytes.size() / part.count * part.index;
    };
    const int64_t blocks = request.cols / kMxfp4Block;
    return {.encoding = Encoding::kMxfp4,
            .rows = request.rows,
            .cols = request.cols,
            .data = bytes("_blocks", {part.count, request.rows, blocks, kMxfp4Block / 2}),
            .scales = bytes("_scales", {part.count, request.rows, blocks}),
            .interleaved = part.interleaved};
  }
};

}  // namespace

std::unique_ptr<WeightEncoding> MakeMxfp4Encoding() { return std::make_unique<Mxfp4Encoding>(); }

}  // namespace kvlab
