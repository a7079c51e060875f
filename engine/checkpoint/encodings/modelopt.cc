// Reads the weights that NVIDIA's ModelOpt exports. An NVFP4 module has its codes in `weight`, its
// blocks' scales in `weight_scale`, and one scale for the whole tensor in `weight_scale_2`. An FP8
// module is left to fp8.cc. The tensors alone say how to decode them, so the settings are only
// checked.

#include <algorithm>

#include "engine/checkpoint/encodings/nvfp4.h"

namespace kvlab {
namespace {

class ModelOptEncoding final : public PackedEncoding {
 public:
  void Configure(const JsonField& settings, ModelConfig& config) override {
    if (settings["quant_algo"].Text() != "MIXED_PRECISION") return Check(settings, config);
    for (const auto& [module, own] : settings["quantized_layers"].Members()) Check(own, config);
  }

  bool Holds(const TensorStore& store, const std::string& name) const override {
    return ModuleHas(store, name, "weight_scale_2");
  }

 private:
  static void Check(const JsonField& settings, ModelConfig& config) {
    constexpr std::array kWithActivations = {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4"};
    constexpr std::array kWeightsOnly = {"FP8_PB_WO", "W4A16_NVFP4"};
    const std::string algorithm = settings["quant_algo"].Text();
    if (std::ranges::count(kWithActivations, algorithm) > 0) {
      WarnOfActivations(config);
    } else if (std::ranges::count(kWeightsOnly, algorithm) == 0) {
      settings["quant_algo"].Reject(fmt::format("of ModelOpt's algorithms, kvlab reads {}, {}",
                                                fmt::join(kWithActivations, ", "),
                                                fmt::join(kWeightsOnly, ", ")));
    }
    if (algorithm.ends_with("NVFP4") &&
        settings["group_size"].Integer(1, 1 << 20, kNvfp4Group) != kNvfp4Group)
      settings["group_size"].Reject("NVFP4 must have groups of 16");
  }

  RunDecoder Open(const PackedModule& module) override {
    return OpenNvfp4(module, "weight", "weight_scale_2", TensorScale::kMultiplies);
  }
};

}  // namespace

std::unique_ptr<WeightEncoding> MakeModelOptEncoding() {
  return std::make_unique<ModelOptEncoding>();
}

}  // namespace kvlab
