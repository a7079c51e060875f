#include <cmath>

#include "engine/blocks/block.h"

namespace kvlab {
namespace {

// Added to the squared norm of a query or key when it is normalized.
constexpr float kLengthEpsilon = 1e-6F;

int64_t KeyWidth(const DeltaNetSpec& net) { return int64_t{net.key_heads} * net.key_dim; }
int64_t ValueWidth(const DeltaNetSpec& net) { return int64_t{net.value_heads} * net.value_dim; }
int64_t ConvChannels(const DeltaNetSpec& net) { return 2 * KeyWidth(net) + ValueWidth(net); }
int64_t GateChannels(const DeltaNetSpec& net) { return ValueWidth(net) + 2 * net.value_heads; }

struct DeltaNetState {
  DeltaNetState(Arena& arena, const PassShape& shape, const DeltaNetSpec& net)
      : history(arena.TakeMatrix(shape.type(), net.conv_taps - 1, ConvChannels(net))),
        recurrent(
            arena.TakeMatrix(Type::kF32, int64_t{net.value_heads} * net.key_dim, net.value_dim)) {}

  Matrix history;  // The convolution's inputs for the latest conv_taps - 1 tokens.
  Matrix recurrent;
};

struct DeltaNetScratch {
  DeltaNetScratch(Arena& arena, const PassShape& shape, const DeltaNetSpec& net) {
    const int64_t tile = shape.tiles.tokens;
    conv_input = arena.TakeMatrix(shape.type(), net.conv_taps - 1 + tile, ConvChannels(net));
    mixed = arena.TakeMatrix(shape.type(), tile, ConvChannels(net));
    gates = arena.TakeMatrix(shape.type(), tile, GateChannels(net));
    out = arena.TakeMatrix(shape.type(), tile, ValueWidth(net));
    grouped = arena.TakeMatrix(shape.type(), net.grouped ? tile : 0,
                               ConvChannels(net) + GateChannels(net));
  }

  Matrix conv_input;
  Matrix mixed;
  Matrix gates;
  Matrix out;
  Matrix grouped;
};

class DeltaNet final : public Block {
 public:
  DeltaNet(WeightList& weights, const DeltaNetSpec& net) : net_(net) {
    const int hidden = weights.hidden();
    const auto key_dim = static_cast<float>(net.key_dim);
    norm_ = weights.Norm("input_layernorm", hidden);
    if (net.grouped) {
      grouped_ = weights.Stack({{"linear_attn.in_proj_qkvz", ConvChannels(net) + ValueWidth(net)},
                                {"linear_attn.in_proj_ba", 2 * int64_t{net.value_heads}}},
                               hidden);
    } else {
      mixed_ = weights.Stack({{"linear_attn.in_proj_qkv", ConvChannels(net)}}, hidden);
      gates_ = weights.Stack({{"linear_attn.in_proj_z", ValueWidth(net)},
                              {"linear_attn.in_proj_a", net.value_heads},
                              {"linear_attn.in_proj_b", net.value_heads}},
                             hidden);
    }
    output_ = weights.Stack({{"linear_attn.out_proj", hidden}}, ValueWidth(net));
    call_.conv = weights.Tensor("linear_attn.conv1d.weight", ConvChannels(net), net.conv_taps);
    call_.rule.a_log = weights.Tensor("linear_attn.A_log", net.value_heads);
    call_.rule.dt_bias = weights.Tensor("linear_attn.dt_bias", net.value_heads);
    // Queries and keys are L2-normalized by calling RMSNorm with these constant weights. Each key
    // then has length 1, and each query has length 1 / sqrt(key_dim).
    call_.query_scale = weights.Constants(std::vector(net.key_dim, 1 / key_dim));
    call_.key_scale = weights.Constants(std::vector(net.key_dim, 1 / std::sqrt(key_dim)));
    call_.length_epsilon = kLengthEpsilon / key_dim;
    call_.output_norm = weights.Tensor("linear_attn.norm.weight", net.value_dim);
  }

  ArenaSizes Sizes(const PassShape& shape) const override {
    return {.layer = (shape.rows() > shape.tokens() ? 2 : 1) * BytesOf<DeltaNetState>(shape, net_),
            .step = BytesOf<DeltaNetScratch>(shape, net_)};
  }

  Work Count(int64_t length, int64_t wanted) const override {
    return {grouped_.Flops(length) + mixed_.Flops(length) + gates_.Flops(wanted) +
            output_.Flops(wanted)};
  }

  void Begin(Workspace& workspace, const Sequence& sequence) override {
    Block::Begin(workspace, sequence);
    if (sequence.branch) return workspace.backend().Copy(SavedState(), StateBytes(), history_.data);
    const auto state = LayOut<DeltaNetState>(workspace.layer_arena(), workspace.shape(), net_);
    workspace.backend().Zero(state.history.data, state.history.bytes());
    workspace.backend().Zero(state.recurrent.data, state.recurrent.bytes());
    history_ = state.history;
    call_.rule.state = state.recurrent.Row(0);
    call_.output_epsilon = workspace.config().norm_epsilon;
  }

  void Add(const TokenRange& tile, const Matrix& residual) override {
    Backend& backend = workspace_->backend();
    // Save the recurrent state at the end of the context, if other arms will resume from there.
    if (!sequence_->branch && tile.begin == sequence_->context &&
        workspace_->sequences().back().branch)
      backend.Copy(history_.data, StateBytes(), SavedState());
    const auto scratch =
        LayOut<DeltaNetScratch>(workspace_->step_arena(), workspace_->shape(), net_);
    const Matrix normed = workspace_->Normalize(residual, norm_);
    const Matrix gates = scratch.gates.Rows(0, tile.size());

    // The convolution looks back a few tokens, so put the previous inputs in front of this tile's.
    call_.input = scratch.conv_input.Rows(0, history_.rows + tile.size());
    backend.Copy(history_.data, history_.bytes(), call_.input.data);
    const Matrix mixed = call_.input.Rows(history_.rows, tile.size());
    if (net_.grouped) {
      ProjectGrouped(normed, scratch.grouped.Rows(0, tile.size()), mixed, gates);
    } else {
      gates_.Project(backend, normed, false, gates);
      mixed_.Project(backend, normed, false, mixed);
    }
    backend.Copy(call_.input.Rows(tile.size(), history_.rows).data, history_.bytes(),
                 history_.data);

    const Matrix out = scratch.out.Rows(0, tile.size());
    const int64_t key_width = KeyWidth(net_);
    call_.mixed = scratch.mixed.Rows(0, tile.size());
    call_.rule.queries = AsHeads(call_.mixed.Cols(0, key_width), net_.key_heads);
    call_.rule.keys = AsHeads(call_.mixed.Cols(key_width, key_width), net_.key_heads);
    call_.rule.values = AsHeads(call_.mixed.Cols(2 * key_width, out.cols), net_.value_heads);
    call_.rule.a = gates.Cols(out.cols, net_.value_heads);
    call_.rule.b = gates.Cols(out.cols + net_.value_heads, net_.value_heads);
    call_.rule.out = AsHeads(out, net_.value_heads);
    call_.gate = AsHeads(gates.Cols(0, out.cols), net_.value_heads);
    backend.DeltaNet(call_);
    output_.Project(backend, out, true, residual);
  }

 private:
  // Computes the projection `grouped_` into `room`. It then copies the columns to `mixed` and
  // `gates`, in the order in which `mixed_` and `gates_` would have produced them.
  void ProjectGrouped(const Matrix& normed, const Matrix& room, const Matrix& mixed,
                      const Matrix& gates) const {
    Backend& backend = workspace_->backend();
    grouped_.Project(backend, normed, false, room);
    // `from` has a range of columns for each key head. That range holds the head's columns for each
    // of `parts` in turn.
    const auto split = [&](const Matrix& from, std::initializer_list<Matrix> parts) {
      int first = 0;
      for (const Matrix& part : parts) {
        const Heads to = AsHeads(part, net_.key_heads);
        backend.Convert(AsHeads(from, net_.key_heads).Directions(first, to.dim), 1, to);
        first += to.dim;
      }
    };
    const int64_t keys = KeyWidth(net_);
    const int64_t values = ValueWidth(net_);
    const int64_t heads = net_.value_heads;
    split(room.Cols(0, mixed.cols + values), {mixed.Cols(0, keys), mixed.Cols(keys, keys),
                                              mixed.Cols(2 * keys, values), gates.Cols(0, values)});
    split(room.Cols(mixed.cols + values, 2 * heads),
          {gates.Cols(values + heads, heads), gates.Cols(values, heads)});
  }

  int64_t StateBytes() const { return BytesOf<DeltaNetState>(workspace_->shape(), net_); }
  // The copy of DeltaNetState that is saved at the context's end lies directly after the live one.
  void* SavedState() const { return Advance(history_.data, StateBytes()); }

  DeltaNetSpec net_;
  const float* norm_;
  Linear mixed_;    // Outputs all queries, then all keys, then all values, to be convolved.
  Linear gates_;    // Outputs the output gate, then the logits of decay and of update strength.
  Linear grouped_;  // Takes the place of those two if DeltaNetSpec::grouped is set.
  Linear output_;
  DeltaNetCall call_;
  Matrix history_;
};

}  // namespace

std::unique_ptr<Block> MakeDeltaNet(WeightList& weights, const DeltaNetSpec& spec) {
  return std::make_unique<DeltaNet>(weights, spec);
}

}  // namespace kvlab
