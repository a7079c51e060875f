#include "engine/checkpoint/encoding.h"

#include <algorithm>
#include <array>

#include "engine/checkpoint/encodings/packed.h"

// Each row gives a `quant_method` of config.json and the function that makes its WeightEncoding.
#define KVLAB_ENCODINGS(ROW)                               \
  ROW("fp8", MakeFp8Encoding)                              \
  ROW("mxfp4", MakeMxfp4Encoding)                          \
  ROW("awq", MakeAwqEncoding)                              \
  ROW("gptq", MakeGptqEncoding)                            \
  ROW("compressed-tensors", MakeCompressedTensorsEncoding) \
  ROW("bitsandbytes", MakeBitsAndBytesEncoding)            \
  ROW("modelopt", MakeModelOptEncoding)

namespace kvlab {

#define KVLAB_DECLARE_ENCODING(method, Make) std::unique_ptr<WeightEncoding> Make();
KVLAB_ENCODINGS(KVLAB_DECLARE_ENCODING)

namespace {

constexpr const char* kUseTheOriginal =
    "use the original one, with weights = \"nf4\" if you want 4 bits";

// Reads unquantized weights. It is tried last, so it is the one that reports an unsupported dtype.
class PlainEncoding final : public WeightEncoding {
 public:
  bool Holds(const TensorStore& store, const std::string& name) const override {
    return store.Find(name) != nullptr || IsPacked(store, name);
  }

  StoredMatrix Read(TensorStore& store, const MatrixRequest& request) override {
    if (IsPacked(store, request.name)) {
      store.Reject(request.name,
                   "is stored as packed codes, but config.json has no quantization_config that "
                   "describes them");
    }
    const std::string& dtype = store.Use(request.name).dtype;
    const std::optional<Encoding> encoding = FloatEncoding(dtype);
    if (!encoding) {
      store.Reject(request.name,
                   "has dtype {}; weights must be BF16, F16, F32 or F8_E4M3, or be in an encoding "
                   "that config.json's quantization_config describes",
                   Quoted(dtype));
    }
    return {.encoding = *encoding,
            .rows = request.rows,
            .cols = request.cols,
            .data = store.UseMatrix(request),
            .transposed = request.part.transposed,
            .interleaved = request.part.interleaved};
  }

 private:
  static bool IsPacked(const TensorStore& store, const std::string& name) {
    return ModuleHas(store, name, "qweight") || ModuleHas(store, name, "weight_packed") ||
           ModuleHas(store, name, "weight.absmax");
  }
};

bool IsStaticFp8(const JsonField& scheme) {
  if (scheme.is_text()) return scheme.Text() == "FP8";  // ModelOpt may write only a name.
  return scheme["type"].Text("int") == "float" && scheme["num_bits"].Integer(1, 64, 8) == 8 &&
         scheme["symmetric"].Flag(true) &&
         (!scheme["dynamic"].given() || scheme["dynamic"].is_false());
}

// compressed-tensors and ModelOpt can save scales for the KV cache without quantizing any weight.
bool LeavesWeightsAlone(const JsonField& settings, std::string_view method) {
  if (method != "compressed-tensors" && method != "modelopt" && method != "unnamed") return false;
  const auto has_weights = [](const auto& group) { return group.second["weights"].given(); };
  return !settings["quant_algo"].given() &&
         std::ranges::none_of(settings["config_groups"].Members(), has_weights) &&
         settings["transform_config"].Members().empty();
}

// Adds the encoding that `settings` describe, which is then tried before all others.
void AddStatedEncoding(const JsonField& settings, const std::string& method, ModelConfig& config,
                       Quantization& quantization) {
  const JsonField scheme = settings["kv_cache_scheme"].Or(settings["kv_cache_quant_algo"]);
  if (scheme.given()) quantization.cache_is_fp8 = IsStaticFp8(scheme);
  if ((scheme.given() || method == "modelopt") && LeavesWeightsAlone(settings, method)) return;
  std::unique_ptr<WeightEncoding> encoding;
  std::vector<const char*> methods;
#define KVLAB_TRY_ENCODING(name, Make) \
  methods.push_back(name);             \
  if (method == (name)) encoding = Make();
  KVLAB_ENCODINGS(KVLAB_TRY_ENCODING)
  if (encoding == nullptr) {
    Refuse(
        "config.json has a quantization_config (method {}): the checkpoint is already quantized, "
        "and not in a method that kvlab reads ({}); {}",
        Quoted(method), fmt::join(methods, ", "), kUseTheOriginal);
  }
  config.quant_method = method;
  encoding->Configure(settings, config);
  quantization.encodings.insert(quantization.encodings.begin(), std::move(encoding));
}

}  // namespace

Quantization ReadQuantization(std::string_view json, ModelConfig& config,
                              std::string_view modelopt_json) {
  Quantization quantization;
  const JsonFile file(json, "config.json");
  bool stated = false;
  for (const JsonField& part : {file.root(), file.root()["text_config"]}) {
    if (part["quantization"].given()) {
      Refuse("config.json has a quantization: the checkpoint is already quantized, by MLX; {}",
             kUseTheOriginal);
    }
    const JsonField settings = part["quantization_config"];
    if (!settings.given()) continue;
    stated = true;
    const char* const fallback = settings["quant_algo"].given() ? "modelopt" : "unnamed";
    AddStatedEncoding(settings, settings["quant_method"].Text(fallback), config, quantization);
  }
  if (!stated && !modelopt_json.empty()) {
    const JsonFile own(modelopt_json, "hf_quant_config.json");
    AddStatedEncoding(own.root()["quantization"], "modelopt", config, quantization);
  }
  // These encodings are tried even if config.json does not name them, since their tensors alone say
  // how to decode them.
  for (const auto make : {MakeFp8Encoding, MakeMxfp4Encoding, MakeModelOptEncoding})
    quantization.encodings.push_back(make());
  quantization.encodings.push_back(std::make_unique<PlainEncoding>());
  return quantization;
}

void RefuseSettings(const JsonField& settings, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (settings[key].given() && !settings[key].is_false())
      settings[key].Reject(
          "kvlab does not apply that setting, and the model would differ without it");
  }
}

int64_t GroupSize(const JsonField& setting) {
  const int64_t size = setting.Integer(-1, 1 << 30, 128);
  if (size == 0) setting.Reject("expected a positive size, or -1 for whole rows");
  return size;
}

void WarnOfActivations(ModelConfig& config) {
  const std::string warning =
      "the checkpoint is meant to run with quantized activations, but kvlab decodes only its "
      "weights and does not round activations";
  if (std::ranges::count(config.warnings, warning) == 0) config.warnings.push_back(warning);
}

void DropActivationScales(TensorStore& store, ModelConfig& config) {
  constexpr std::array kEndings = {".input_scale",  ".input_global_scale", ".input_zero_point",
                                   ".output_scale", ".output_zero_point",  "activation_scale"};
  const auto is_scale = [&](const auto& tensor) {
    const std::string& name = tensor.first;
    return std::ranges::any_of(kEndings, [&](const char* end) { return name.ends_with(end); });
  };
  if (std::erase_if(store.tensors, is_scale) > 0) WarnOfActivations(config);
}

}  // namespace kvlab
