// Reads 4-bit AWQ weights in AutoAWQ's GEMM layout. A linear module has three tensors, each of
// which has the outputs along its last axis. A group is a run of inputs that share a scale.
//   qweight  I32 [inputs, outputs / 8]  Each word holds the codes of eight outputs.
//   qzeros   I32 [groups, outputs / 8]  The zero points, packed in the same way.
//   scales   [groups, outputs]

#include "common/base/spelling.h"
#include "engine/checkpoint/encodings/packed.h"

namespace kvlab {
namespace {

// Returns the bit position, within a 32-bit word, at which the code of output `row` starts. A word
// holds its four even outputs in its low half, and its four odd ones in its high half.
int AwqShift(int64_t row) { return static_cast<int>(row % 8 / 2 * 4 + row % 2 * 16); }

struct AwqMatrix {
  void operator()(int64_t first, int64_t count, float* out) const {
    const int64_t cols = groups.cols;
    const int64_t first_word = first / 8;
    const int64_t words = (first + count - 1) / 8 - first_word + 1;
    std::vector<uint32_t> turned(words * cols);  // [words, inputs]
    TurnWords(codes + 4 * first_word, cols, rows / 8, words, cols, turned.data());
    std::vector<ScaleAndZero> own(groups.count());
    for (int64_t row = first; row < first + count; ++row, out += cols) {
      const int shift = AwqShift(row);
      for (int64_t group = 0; group < std::ssize(own); ++group) {
        own[group] = {scales[group * rows + row],
                      static_cast<float>(WordAt(zeros, (group * rows + row) / 8) >> shift & 15)};
      }
      UnpackNibbles(&turned[(row / 8 - first_word) * cols], shift, cols, out);
      ScaleRow(groups, own, scales.encoding, out);
    }
  }

  int64_t rows = 0;
  ColumnGroups groups;
  const char* codes = nullptr;
  const char* zeros = nullptr;
  StoredFloats scales;
};

class AwqEncoding final : public PackedEncoding {
 public:
  void Configure(const JsonField& settings, ModelConfig& /*config*/) override {
    if (settings["bits"].Integer(1, 64, 4) != 4) settings["bits"].Reject("AWQ must have 4 bits");
    for (const char* key : {"version", "format", "checkpoint_format"}) {
      if (LowerAscii(settings[key].Text("gemm")) != "gemm")
        settings[key].Reject("only AWQ's layout \"gemm\" is supported");
    }
    if (settings["backend"].Text("") == "llm-awq")
      settings["backend"].Reject("only AWQ's layout \"gemm\" is supported");
    if (!settings["zero_point"].Flag(true))
      settings["zero_point"].Reject("AWQ must have zero points");
    RefuseSettings(settings, {"rotation", "adapter", "activation"});
    group_size_ = GroupSize(settings["group_size"]);
  }

  bool Holds(const TensorStore& store, const std::string& name) const override {
    return ModuleHas(store, name, "qweight");
  }

 private:
  RunDecoder Open(const PackedModule& module) override {
    const int64_t rows = module.rows;
    const ColumnGroups groups{module.cols, group_size_ > 0 ? group_size_ : module.cols};
    if (rows % 8 != 0)
      module.Reject("qweight", fmt::format("cannot hold {} outputs, eight to a word", rows));
    return {AwqMatrix{rows, groups, module.Bytes("qweight", "I32", {module.cols, rows / 8}),
                      module.Bytes("qzeros", "I32", {groups.count(), rows / 8}),
                      module.Floats("scales", {groups.count(), rows})}};
  }

  int64_t group_size_ = -1;
};

}  // namespace

std::unique_ptr<WeightEncoding> MakeAwqEncoding() { return std::make_unique<AwqEncoding>(); }

}  // namespace kvlab
