#include "engine/blocks/mlp.h"

namespace kvlab {
namespace {

class Mlp final : public Block {
 public:
  Mlp(WeightList& weights, const MlpSpec& spec)
      : width_(spec.width),
        norm_(ListMlpNorm(weights)),
        mlp_(ListMlp(weights, "mlp", spec)),
        output_norm_(weights.OutputNorm("post_feedforward_layernorm")) {}

  ArenaSizes Sizes(const PassShape& shape) const override {
    return {.step = BytesOf<Scratch>(shape, width_)};
  }

  Work Count(int64_t /*length*/, int64_t wanted) const override { return {mlp_.Flops(wanted)}; }

  void Add(const TokenRange& /*tile*/, const Matrix& residual) override {
    const auto scratch = LayOut<Scratch>(workspace_->step_arena(), workspace_->shape(), width_);
    const Matrix wide =
        mlp_.Widen(*workspace_, workspace_->Normalize(residual, norm_), scratch.gate_up);
    mlp_.down.AddTo(*workspace_, wide, output_norm_, residual);
  }

 private:
  struct Scratch {
    Scratch(Arena& arena, const PassShape& shape, int64_t width)
        : gate_up(arena.TakeMatrix(shape.type(), shape.tiles.tokens, 2 * width)) {}

    Matrix gate_up;  // [tile, 2 * width]
  };

  int64_t width_;
  const float* norm_;
  GatedMlp mlp_;
  const float* output_norm_;
};

}  // namespace

Matrix GatedMlp::Widen(Workspace& workspace, const Matrix& x, const Matrix& room) const {
  const int64_t width = down.weight.cols;
  const Matrix both = room.Rows(0, x.rows).Cols(0, 2 * width);
  gate_up.Project(workspace.backend(), x, false, both);
  const Matrix up = both.Cols(width, width);
  workspace.backend().Gate(AsHeads(both.Cols(0, width)), workspace.config().activation,
                           AsHeads(up));
  return up;
}

GatedMlp ListMlp(WeightList& weights, const std::string& module, const MlpSpec& spec) {
  std::vector<WeightList::Module> gate_up{{module + ".gate_proj", spec.width},
                                          {module + ".up_proj", spec.width}};
  if (spec.fused) gate_up = {{module + ".gate_up_proj", 2 * int64_t{spec.width}}};
  return {weights.Stack(gate_up, weights.hidden(), spec.bias),
          weights.Stack({{module + ".down_proj", weights.hidden()}}, spec.width, spec.bias)};
}

const float* ListMlpNorm(WeightList& weights) {
  return weights.Norm(
      weights.config().output_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm",
      weights.hidden());
}

std::unique_ptr<Block> MakeMlp(WeightList& weights, const MlpSpec& spec) {
  return std::make_unique<Mlp>(weights, spec);
}

}  // namespace kvlab
