#include "engine/blocks/mlp.h"

namespace kvlab {
namespace {

class Mlp final : public Block {
 public:
  Mlp(WeightList& weights, const MlpSpec& spec)
      : width_(spec.width),
        norm_(weights.Norm("post_attention_layernorm", weights.hidden())),
        gate_up_(weights.Stack({{"mlp.gate_proj", width_}, {"mlp.up_proj", width_}},
                               weights.hidden(), spec.bias)),
        down_(weights.Stack({{"mlp.down_proj", weights.hidden()}}, width_, spec.bias)) {}

  ArenaSizes Sizes(const PassShape& shape) const override {
    return {.step = BytesOf<Scratch>(shape, width_)};
  }

  Work Count(int64_t /*length*/, int64_t wanted) const override {
    return {gate_up_.Flops(wanted) + down_.Flops(wanted)};
  }

  void Begin(Workspace& workspace) override { workspace_ = &workspace; }

  void Add(const TokenRange& tile, const Matrix& residual) override {
    Backend& backend = workspace_->backend();
    const auto scratch = LayOut<Scratch>(workspace_->step_arena(), workspace_->shape(), width_);
    const Matrix both = scratch.gate_up.Rows(0, tile.size());
    gate_up_.Project(backend, workspace_->Normalize(residual, norm_), false, both);
    const Matrix up = both.Cols(width_, width_);
    backend.Gate(AsHeads(both.Cols(0, width_)), Activation::kSilu, AsHeads(up));
    down_.Project(backend, up, true, residual);
  }

 private:
  struct Scratch {
    Scratch(Arena& arena, const PassShape& shape, int64_t width)
        : gate_up(arena.TakeMatrix(shape.type(), shape.tiles.tokens, 2 * width)) {}

    Matrix gate_up;  // [tile, 2 * width]
  };

  int64_t width_;
  const float* norm_;
  Linear gate_up_;
  Linear down_;
  Workspace* workspace_ = nullptr;
};

}  // namespace

std::unique_ptr<Block> MakeBlock(WeightList& weights, const MlpSpec& spec) {
  return std::make_unique<Mlp>(weights, spec);
}

}  // namespace kvlab
