// Reads the weights that the library compressed-tensors saves. FP8 modules are left to fp8.cc, and
// an NVFP4 module has its codes in `weight_packed`. A module of integers has these tensors:
//   weight_packed      I32 [outputs, inputs * bits / 32]  Each code has 2^(bits - 1) added.
//   or weight          I8 [outputs, inputs]
//   weight_scale       [outputs, groups], or a single number.
//   weight_zero_point  I8 of the scales' shape, or packed like the codes but down each column.
//   weight_g_idx       I32 [inputs]  The group of each input, if groups are not consecutive.
//   weight_shape       [2]
// A scheme is a set of settings, such as the bits and the group size. config.json may list several,
// each with patterns for the names of its modules. A module's own tensors show which scheme it has,
// so the patterns are not used.

#include <algorithm>

#include "engine/checkpoint/encodings/fp8.h"
#include "engine/checkpoint/encodings/nvfp4.h"

namespace kvlab {
namespace {

struct IntegerScheme {
  int64_t GroupSizeIn(const PackedModule& module) const {
    return group_size > 0 ? group_size : module.cols;
  }
  std::vector<int64_t> ScaleShape(const PackedModule& module) const {
    if (one_scale) return {};
    return {module.rows, (module.cols - 1) / GroupSizeIn(module) + 1};
  }

  int bits = 8;
  bool one_scale = false;
  int64_t group_size = -1;  // -1 means a whole row.
  bool symmetric = true;
  bool act_order = false;
};

struct IntegerMatrix {
  float Zero(int64_t row, int64_t group, int64_t count) const {
    if (zeros == nullptr) return offset;
    if (!zeros_packed)
      return offset + static_cast<float>(static_cast<int8_t>(zeros[row * count + group]));
    const uint32_t word = WordAt(zeros, row * bits / 32 * count + group);
    return static_cast<float>(word >> (row * bits % 32) & ((1U << bits) - 1));
  }

  void operator()(int64_t first, int64_t rows, float* out) const {
    const int64_t cols = groups.cols;
    const int64_t count = groups.count();
    std::vector<ScaleAndZero> own(count);
    for (int64_t row = first; row < first + rows; ++row, out += cols) {
      const int64_t place = one_scale ? 0 : row;
      for (int64_t group = 0; group < count; ++group)
        own[group] = {scales[place * count + group], Zero(place, group, count)};
      if (packed) {
        UnpackCodes(codes + 4 * row * WordsFor(cols, bits), bits, cols, out);
      } else {
        UnpackSignedBytes(codes + row * cols, cols, out);
      }
      ScaleRow(groups, own, scales.encoding, out);
    }
  }

  int bits = 8;
  bool one_scale = false;
  bool packed = false;
  float offset = 0;  // What was added to each code.
  const char* codes = nullptr;
  StoredFloats scales;
  ColumnGroups groups;
  const char* zeros = nullptr;
  bool zeros_packed = false;
};

class CompressedTensorsEncoding final : public PackedEncoding {
 public:
  void Configure(const JsonField& settings, ModelConfig& config) override {
    RefuseSettings(settings, {"moe_sparsity_config"});
    if (!settings["transform_config"].Members().empty())
      settings["transform_config"].Reject("kvlab does not apply transforms, such as rotations");
    const JsonField sparsity = settings["sparsity_config"]["format"];
    if (sparsity.Text("dense") != "dense") sparsity.Reject("sparse weights are not supported");
    for (const auto& [name, group] : settings["config_groups"].Members()) {
      if (group["input_activations"].given() || group["output_activations"].given())
        WarnOfActivations(config);
      if (!group["weights"].given()) continue;
      CheckFormat(group["format"].Or(settings["format"]));
      AddScheme(group["weights"]);
    }
  }

  bool Holds(const TensorStore& store, const std::string& name) const override {
    const RawTensor* const weight = store.Find(name);
    return ModuleHas(store, name, "weight_packed") || HoldsFp8(store, name) ||
           (weight != nullptr && weight->dtype == "I8" && name.ends_with(".weight"));
  }

  StoredMatrix Read(TensorStore& store, const MatrixRequest& request) override {
    return HoldsFp8(store, request.name) ? fp8_->Read(store, request)
                                         : PackedEncoding::Read(store, request);
  }

 private:
  bool HoldsFp8(const TensorStore& store, const std::string& name) const {
    return fp8_ != nullptr && fp8_->Holds(store, name);
  }

  static void CheckFormat(const JsonField& format) {
    constexpr std::array kFormats = {"pack-quantized",  "int-quantized",        "float-quantized",
                                     "naive-quantized", "nvfp4-pack-quantized", "mixed-precision"};
    if (format.given() && std::ranges::count(kFormats, format.Text()) == 0) {
      format.Reject(
          fmt::format("of compressed-tensors' formats, kvlab reads {}", fmt::join(kFormats, ", ")));
    }
  }

  void AddScheme(const JsonField& weights) {
    RefuseSettings(weights, {"dynamic", "sub_block_structure", "scale_block_structure"});
    const std::string type = weights["type"].Text("int");
    const auto bits = static_cast<int>(weights["num_bits"].Integer(1, 64, 8));
    const int64_t size = weights["group_size"].given() ? GroupSize(weights["group_size"]) : 0;
    const std::string strategy =
        weights["strategy"].Text(size > 0 ? "group" : (size < 0 ? "channel" : "tensor"));
    const bool symmetric = weights["symmetric"].Flag(true);
    const bool whole_rows = strategy == "tensor" || strategy == "channel";
    if (type == "int" && (bits == 2 || bits == 4 || bits == 8) &&
        (whole_rows || (strategy == "group" && size > 0))) {
      const JsonField order = weights["actorder"];
      const bool act_order = order.is_text() ? order.Text() == "group" || order.Text() == "dynamic"
                                             : order.Flag(false);
      integers_.push_back({bits, strategy == "tensor", whole_rows ? -1 : size, symmetric,
                           act_order && !whole_rows});
    } else if (type == "float" && symmetric && bits == 8 && (whole_rows || strategy == "block")) {
      AddFp8(weights["block_structure"]);
    } else if (type == "float" && symmetric && bits == 4 && size == kNvfp4Group) {
      nvfp4_ = true;
    } else {
      Refuse(
          "config.json: {} asks for {}{} weights of {} bits with the strategy {}; of "
          "compressed-tensors' schemes, kvlab reads integers of 2, 4 or 8 bits by tensor, channel "
          "or "
          "group, symmetric FP8 by tensor, channel or block, and NVFP4",
          Quoted(weights.path()), symmetric ? "" : "asymmetric ", Quoted(type), bits,
          Quoted(strategy));
    }
  }

  void AddFp8(const JsonField& block) {
    std::vector<int64_t> sizes;
    for (const JsonField& size : block.Items()) sizes.push_back(size.Integer(1, 1 << 20));
    if (fp8_ != nullptr && sizes.empty()) return;
    if (!fp8_block_.empty() && sizes != fp8_block_)
      block.Reject("all FP8 weights must have blocks of one shape");
    fp8_block_ = sizes;
    fp8_ = MakeFp8EncodingWith(block);
  }

  // Returns the scheme that agrees best with the module's tensors. If it still disagrees, the
  // tensor at fault is refused when it is read.
  const IntegerScheme& SchemeOf(const PackedModule& module, bool packed) const {
    const char* const codes = packed ? "weight_packed" : "weight";
    if (integers_.empty())
      module.Reject(codes, "holds integers, but config.json has no scheme for such weights");
    const std::vector<int64_t>& shape = module.Use(codes).shape;
    const RawTensor& scales = module.Use("weight_scale");
    return *std::ranges::max_element(integers_, {}, [&](const IntegerScheme& scheme) {
      return std::array{
          !packed || shape == std::vector{module.rows, WordsFor(module.cols, scheme.bits)},
          scheme.one_scale ? scales.elements == 1 : scales.shape == scheme.ScaleShape(module),
          scheme.symmetric == (module.Find("weight_zero_point") == nullptr),
          scheme.act_order == (module.Find("weight_g_idx") != nullptr)};
    });
  }

  static void CheckStatedShape(const PackedModule& module) {
    const RawTensor* const stated = module.Find("weight_shape");
    if (stated == nullptr) return;
    const bool narrow = stated->dtype == "I32";
    const char* const words = module.Bytes("weight_shape", narrow ? "I32" : "I64", {2});
    const int64_t rows = WordAt(words, 0);
    const int64_t cols = WordAt(words, narrow ? 1 : 2);
    if (rows == module.rows && cols == module.cols) return;
    module.Reject("weight_shape",
                  fmt::format("says {} rows of {}, but config.json implies {} of {}", rows, cols,
                              module.rows, module.cols));
  }

  RunDecoder Open(const PackedModule& module) override {
    const RawTensor* const words = module.Find("weight_packed");
    if (words != nullptr && words->dtype == "U8" && nvfp4_)
      return OpenNvfp4(module, "weight_packed", "weight_global_scale", TensorScale::kDivides);
    const bool packed = words != nullptr;
    const IntegerScheme& scheme = SchemeOf(module, packed);
    const int bits = scheme.bits;
    const std::vector<int64_t> scale_shape = scheme.ScaleShape(module);
    IntegerMatrix matrix{.bits = bits,
                         .one_scale = scheme.one_scale,
                         .packed = packed,
                         .offset = packed ? static_cast<float>(1 << (bits - 1)) : 0,
                         .codes = packed ? module.Bytes("weight_packed", "I32",
                                                        {module.rows, WordsFor(module.cols, bits)})
                                         : module.Bytes("weight", "I8", {module.rows, module.cols}),
                         .scales = module.Floats("weight_scale", scale_shape)};
    CheckStatedShape(module);
    if (scheme.act_order) module.Use("weight_g_idx");
    matrix.groups = GroupsOf(module, scheme.GroupSizeIn(module), "weight_g_idx");
    if (scheme.symmetric) return {matrix};
    const RawTensor& zeros = module.Use("weight_zero_point");
    matrix.zeros_packed = packed && !scheme.one_scale && zeros.dtype != "I8";
    if (matrix.zeros_packed) {
      matrix.zeros = module.Bytes("weight_zero_point", "I32",
                                  {WordsFor(module.rows, bits), matrix.groups.count()});
    } else {
      const bool single = scheme.one_scale && zeros.elements == 1;
      matrix.zeros = module.Bytes("weight_zero_point", "I8", single ? zeros.shape : scale_shape);
    }
    return {matrix};
  }

  std::vector<IntegerScheme> integers_;
  std::unique_ptr<WeightEncoding> fp8_;  // Null unless a scheme has FP8.
  std::vector<int64_t> fp8_block_;
  bool nvfp4_ = false;
};

}  // namespace

std::unique_ptr<WeightEncoding> MakeCompressedTensorsEncoding() {
  return std::make_unique<CompressedTensorsEncoding>();
}

}  // namespace kvlab
