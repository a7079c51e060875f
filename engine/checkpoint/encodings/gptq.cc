// Reads GPTQ weights of 2, 3, 4 or 8 bits. A linear module has these tensors, in which a group
// is a set of inputs that share a scale:
//   qweight  I32 [inputs * bits / 32, outputs]  Each column packs the codes of one output.
//   qzeros   I32 [groups, outputs * bits / 32]  Each row packs the zero points of one group.
//   scales   [groups, outputs]
//   g_idx    I32 [inputs]  The group of each input. It may be absent if groups are consecutive.

#include <algorithm>

#include "engine/checkpoint/encodings/packed.h"

namespace kvlab {
namespace {

// Says how zero points are stored. The layout "gptq_v2" stores them exactly, and "gptq" subtracts 1
// from each. A zero point of 0 then wraps around within its own bit field, except in GPTQModel's
// files of 2, 4 or 8 bits. That library subtracts from all the fields of a word at once, so a 0
// borrows from the next field.
enum class GptqZeros { kExact, kFieldsLessOne, kWordsLessOne };

bool IsGptqWidth(int64_t bits) { return bits == 2 || bits == 3 || bits == 4 || bits == 8; }

struct GptqMatrix {
  unsigned Zero(int64_t group, int64_t row) const {
    const char* const stream = zeros + 4 * group * WordsFor(rows, bits);
    const unsigned mask = (1U << bits) - 1;
    if (stored == GptqZeros::kExact) return CodeAt(stream, bits, row);
    if (stored == GptqZeros::kFieldsLessOne || bits == 3)
      return (CodeAt(stream, bits, row) + 1) & mask;
    const uint32_t ones = 0xffffffffU / mask;  // It has a 1 in each field.
    return (WordAt(stream, row * bits / 32) + ones) >> (row * bits % 32) & mask;
  }

  void operator()(int64_t first, int64_t count, float* out) const {
    const int64_t words = WordsFor(groups.cols, bits);
    // The padding keeps the rows from competing for the same sets of the CPU's cache.
    const int64_t stride = words + 16;
    std::vector<uint32_t> turned(count * stride);
    TurnWords(codes + 4 * first, words, rows, count, stride, turned.data());
    std::vector<ScaleAndZero> own(groups.count());
    for (int64_t row = first; row < first + count; ++row, out += groups.cols) {
      for (int64_t group = 0; group < std::ssize(own); ++group)
        own[group] = {scales[group * rows + row], static_cast<float>(Zero(group, row))};
      UnpackCodes(reinterpret_cast<const char*>(&turned[(row - first) * stride]), bits, groups.cols,
                  out);
      ScaleRow(groups, own, scales.encoding, out);
    }
  }

  int64_t rows = 0;
  int bits = 4;
  GptqZeros stored = GptqZeros::kExact;
  ColumnGroups groups;
  const char* codes = nullptr;
  const char* zeros = nullptr;
  StoredFloats scales;
};

class GptqEncoding final : public PackedEncoding {
 public:
  void Configure(const JsonField& settings, ModelConfig& /*config*/) override {
    bits_ = {Width(settings["bits"])};
    group_sizes_ = {GroupSize(settings["group_size"])};
    act_order_ = settings["desc_act"].Flag(false);
    stored_ = ZerosOf(settings);
    RefuseSettings(settings, {"is_marlin_format", "rotation", "adapter", "activation"});
    // `dynamic` overrides the settings for the modules whose names match a pattern, or leaves them
    // unquantized if the pattern starts with "-:". The shapes of a module's tensors show which
    // settings it has, so this only collects the possible settings and never matches a pattern.
    for (const auto& [pattern, own] : settings["dynamic"].Members()) {
      if (pattern.starts_with("-:")) continue;
      RefuseSettings(own, {"format", "checkpoint_format", "rotation", "adapter", "activation"});
      if (own["bits"].given()) bits_.push_back(Width(own["bits"]));
      if (own["group_size"].given()) group_sizes_.push_back(GroupSize(own["group_size"]));
      act_order_ = act_order_ || own["desc_act"].Flag(false);
    }
  }

  bool Holds(const TensorStore& store, const std::string& name) const override {
    return ModuleHas(store, name, "qweight");
  }

 private:
  static int Width(const JsonField& bits) {
    if (!IsGptqWidth(bits.Integer(1, 64))) bits.Reject("GPTQ must have 2, 3, 4 or 8 bits");
    return static_cast<int>(bits.Integer(1, 64));
  }

  static GptqZeros ZerosOf(const JsonField& settings) {
    const JsonField format = settings["checkpoint_format"].Or(settings["format"]);
    const std::string version = format.Text("gptq");
    if (version != "gptq" && version != "gptq_v2")
      format.Reject("only GPTQ's layouts \"gptq\" and \"gptq_v2\" are supported");
    if (settings["format"].Text(version) != version)
      settings["format"].Reject("checkpoint_format says otherwise");
    if (version == "gptq_v2") return GptqZeros::kExact;
    const JsonField writers = settings["meta"]["quantizer"];
    for (const JsonField& writer : writers.is_text() ? std::vector{writers} : writers.Items()) {
      if (writer.Text().starts_with("gptqmodel")) return GptqZeros::kWordsLessOne;
    }
    return GptqZeros::kFieldsLessOne;
  }

  // Returns the first of `choices` for which length(choice) equals tensor.shape[0]. If there is
  // none, it returns the first choice, and the tensor is later refused for its shape.
  template <typename Number, typename Length>
  static Number Fitting(const std::vector<Number>& choices, const RawTensor& tensor,
                        const Length& length) {
    const auto found =
        std::ranges::find(choices, tensor.shape.empty() ? 0 : tensor.shape[0], length);
    return found == choices.end() ? choices.front() : *found;
  }

  RunDecoder Open(const PackedModule& module) override {
    const int64_t rows = module.rows;
    const int64_t cols = module.cols;
    const int bits =
        Fitting(bits_, module.Use("qweight"), [&](int width) { return WordsFor(cols, width); });
    const int64_t size = Fitting(group_sizes_, module.Use("scales"), [&](int64_t stated) {
      return stated > 0 ? (cols - 1) / stated + 1 : 1;
    });
    const char* const codes = module.Bytes("qweight", "I32", {WordsFor(cols, bits), rows});
    const int64_t count = size > 0 ? (cols - 1) / size + 1 : 1;
    const StoredFloats scales = module.Floats("scales", {count, rows});
    if (act_order_) module.Use("g_idx");
    return {GptqMatrix{rows, bits, stored_, GroupsOf(module, size > 0 ? size : cols, "g_idx"),
                       codes, module.Bytes("qzeros", "I32", {count, WordsFor(rows, bits)}),
                       scales}};
  }

  // Each list starts with the checkpoint's general setting, followed by those from `dynamic`.
  std::vector<int> bits_;
  std::vector<int64_t> group_sizes_;
  bool act_order_ = false;
  GptqZeros stored_ = GptqZeros::kExact;
};

}  // namespace

std::unique_ptr<WeightEncoding> MakeGptqEncoding() { return std::make_unique<GptqEncoding>(); }

}  // namespace kvlab
