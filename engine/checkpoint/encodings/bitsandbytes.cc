// Reads the 4-bit weights of bitsandbytes, in NF4 or FP4. A matrix is flattened row by row and cut
// into blocks, which may cross rows. Its module has these tensors:
//   weight            Two codes in each byte, the first in the high bits. Any dtype is allowed.
//   weight.quant_map  F32 [16]  What each code stands for.
//   weight.absmax     F32 [blocks]  The scales.
//   weight.quant_state.bitsandbytes__nf4 (or __fp4)  U8  JSON with the shape and the block size.
// With double quantization, weight.absmax has U8 codes instead. A block's scale is then its code's
// entry in weight.nested_quant_map, times a scale from weight.nested_absmax, plus an offset that
// the JSON gives.

#include <algorithm>

#include "engine/checkpoint/encodings/packed.h"

namespace kvlab {
namespace {

constexpr const char* kNf4State = "weight.quant_state.bitsandbytes__nf4";
constexpr const char* kFp4State = "weight.quant_state.bitsandbytes__fp4";

struct BitsAndBytesMatrix {
  float Scale(int64_t block) const {
    if (scale_codes == nullptr) return scales[block];
    return scale_levels[static_cast<uint8_t>(scale_codes[block])] * scales[block / nested_size] +
           offset;
  }

  void operator()(int64_t first, int64_t count, float* out) const {
    std::array<float, 16> own{};
    for (int code = 0; code < 16; ++code) own[code] = levels[code];
    PairLevels pairs;
    for (int pair = 0; pair < 256; ++pair) pairs[pair] = {own[pair >> 4], own[pair & 15]};
    for (int64_t row = first; row < first + count; ++row, out += cols) {
      // If rows have an odd length, one may start or end in the middle of a byte.
      const int64_t begin = row * cols;
      const int64_t end = begin + cols;
      const int64_t odd = begin % 2;
      if (odd == 1) out[0] = own[codes[begin / 2] & 15];
      UnpackPairs(codes + begin / 2 + odd, pairs, (cols - odd) / 2, out + odd);
      if (end % 2 == 1) out[cols - 1] = own[static_cast<uint8_t>(codes[end / 2]) >> 4];
      for (int64_t block = begin / block_size, at = begin; at < end; ++block) {
        const int64_t next = std::min((block + 1) * block_size, end);
        ScaleGroup({Scale(block)}, rounding, next - at, out + (at - begin));
        at = next;
      }
    }
  }

  int64_t cols = 0;
  int64_t block_size = 0;
  Encoding rounding = Encoding::kF32;
  const char* codes = nullptr;
  StoredFloats levels;
  StoredFloats scales;  // With double quantization, these are the scales of `scale_codes`.
  const char* scale_codes = nullptr;
  StoredFloats scale_levels;
  int64_t nested_size = 0;
  float offset = 0;
};

class BitsAndBytesEncoding final : public PackedEncoding {
 public:
  void Configure(const JsonField& settings, ModelConfig& /*config*/) override {
    const JsonField eight = settings["load_in_8bit"].Or(settings["_load_in_8bit"]);
    if (eight.Flag(false)) eight.Reject("only the 4-bit weights of bitsandbytes are supported");
  }

  bool Holds(const TensorStore& store, const std::string& name) const override {
    return ModuleHas(store, name, "weight.absmax") || ModuleHas(store, name, kNf4State) ||
           ModuleHas(store, name, kFp4State);
  }

 private:
  static Encoding RoundingOf(const JsonField& dtype) {
    if (dtype.Text() == "bfloat16") return Encoding::kBf16;
    if (dtype.Text() == "float16") return Encoding::kF16;
    if (dtype.Text() != "float32") dtype.Reject("expected bfloat16, float16 or float32");
    return Encoding::kF32;
  }

  static const char* CodesOf(const PackedModule& module) {
    const RawTensor& codes = module.Use("weight");
    const int64_t bytes = (module.rows * module.cols + 1) / 2;
    if (std::ssize(codes.bytes) == bytes && codes.shape.size() == 2 && codes.shape[1] == 1)
      return codes.bytes.data();
    module.Reject("weight", fmt::format("is {} of shape [{}], but config.json implies a column of "
                                        "{} bytes",
                                        Quoted(codes.dtype), fmt::join(codes.shape, ", "), bytes));
  }

  RunDecoder Open(const PackedModule& module) override {
    constexpr int64_t kMost = 1 << 30;
    constexpr size_t kLongestState = 4096;
    const bool fp4 = module.Find(kFp4State) != nullptr;
    const char* const name = fp4 ? kFp4State : kNf4State;
    const std::string_view json = module.Use(name).bytes;
    if (json.size() > kLongestState) module.Reject(name, "is too long for its few settings");
    const JsonFile file(json, fmt::format("{}: tensor {}", module.store.source,
                                          module.store.FullName(module.prefix + name)));
    const JsonField state = file.root();
    std::vector<int64_t> shape;
    for (const JsonField& size : state["shape"].Items()) shape.push_back(size.Integer(1, kMost));
    if (shape != std::vector{module.rows, module.cols})
      state["shape"].Reject(fmt::format("config.json implies [{}, {}]", module.rows, module.cols));
    if (state["quant_type"].Text() != (fp4 ? "fp4" : "nf4"))
      state["quant_type"].Reject("the tensor's name says otherwise");

    BitsAndBytesMatrix matrix{module.cols, state["blocksize"].Integer(1, kMost),
                              RoundingOf(state["dtype"]), CodesOf(module),
                              module.Floats("weight.quant_map", {16})};
    const int64_t blocks = (module.rows * module.cols - 1) / matrix.block_size + 1;
    if (!state["nested_blocksize"].given()) {
      matrix.scales = module.Floats("weight.absmax", {blocks});
      return {matrix};
    }
    if (RoundingOf(state["nested_dtype"]) != Encoding::kF32)
      state["nested_dtype"].Reject("expected float32");
    matrix.nested_size = state["nested_blocksize"].Integer(1, kMost);
    matrix.offset = static_cast<float>(state["nested_offset"].Number(-1e30, 1e30));
    matrix.scale_codes = module.Bytes("weight.absmax", "U8", {blocks});
    matrix.scale_levels = module.Floats("weight.nested_quant_map", {256});
    matrix.scales = module.Floats("weight.nested_absmax", {(blocks - 1) / matrix.nested_size + 1});
    return {matrix};
  }
};

}  // namespace

std::unique_ptr<WeightEncoding> MakeBitsAndBytesEncoding() {
  return std::make_unique<BitsAndBytesEncoding>();
}

}  // namespace kvlab
