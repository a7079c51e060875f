#include "worker/model/delta_net_layer.h"

#include "worker/model/weight_loading.h"

namespace kvlab {
namespace {

// Under the root of a query's or key's squared length.
constexpr float kLengthEpsilon = 1e-6F;

}  // namespace

DeltaNetState::DeltaNetState(Arena& arena, const PassShape& shape) {
  const DeltaNetConfig& net = shape.config.delta_net;
  history = arena.TakeMatrix(shape.type(), net.conv_taps - 1, ConvChannels(net));
  recurrent = arena.TakeMatrix(Type::kF32, int64_t{net.value_heads} * net.key_dim, net.value_dim);
}

DeltaNetScratch::DeltaNetScratch(Arena& arena, const PassShape& shape) {
  const DeltaNetConfig& net = shape.config.delta_net;
  const int64_t tile = shape.tiles.tokens;
  conv_input = arena.TakeMatrix(shape.type(), net.conv_taps - 1 + tile, ConvChannels(net));
  mixed = arena.TakeMatrix(shape.type(), tile, ConvChannels(net));
  gates = arena.TakeMatrix(shape.type(), tile, ValueWidth(net) + 2 * net.value_heads);
  out = arena.TakeMatrix(shape.type(), tile, ValueWidth(net));
}

DeltaNetLayer::DeltaNetLayer(Workspace& workspace, const LayerWeights& weights)
    : workspace_(workspace),
      weights_(weights),
      state_(LayOut<DeltaNetState>(workspace.layer_arena(), workspace.shape())),
      scratch_(LayOut<DeltaNetScratch>(workspace.step_arena(), workspace.shape())) {
  workspace.backend().Zero(state_.history.data, state_.history.bytes());
  workspace.backend().Zero(state_.recurrent.data, state_.recurrent.bytes());
}

Matrix DeltaNetLayer::ProjectInput(const Matrix& normed) {
  Backend& backend = workspace_.backend();
  const Matrix& history = state_.history;
  const Matrix input = scratch_.conv_input.Rows(0, history.rows + normed.rows);
  backend.Copy(history.data, history.bytes(), input.data);
  Project(backend, normed, weights_.delta_net.mixed, false, input.Rows(history.rows, normed.rows));
  backend.Copy(input.Rows(normed.rows, history.rows).data, history.bytes(), history.data);
  return input;
}

void DeltaNetLayer::Mix(const Matrix& residual) {
  Backend& backend = workspace_.backend();
  const DeltaNetConfig& net = workspace_.config().delta_net;
  const DeltaNetWeights& weights = weights_.delta_net;
  const Matrix normed = workspace_.Normalize(residual, weights_.mixer_norm);
  const Matrix gates = scratch_.gates.Rows(0, residual.rows);
  Project(backend, normed, weights.gates, false, gates);

  const Matrix mixed = scratch_.mixed.Rows(0, residual.rows);
  const Matrix out = scratch_.out.Rows(0, residual.rows);
  const int64_t key_width = int64_t{net.key_heads} * net.key_dim;
  backend.DeltaNet(
      {.input = ProjectInput(normed),
       .conv = weights.conv,
       .mixed = mixed,
       .query_scale = weights.query_scale,
       .key_scale = weights.key_scale,
       .length_epsilon = kLengthEpsilon / static_cast<float>(net.key_dim),
       .rule = {.queries = AsHeads(mixed.Cols(0, key_width), net.key_heads),
                .keys = AsHeads(mixed.Cols(key_width, key_width), net.key_heads),
                .values = AsHeads(mixed.Cols(2 * key_width, out.cols), net.value_heads),
                .a = gates.Cols(out.cols, net.value_heads),
                .b = gates.Cols(out.cols + net.value_heads, net.value_heads),
                .a_log = weights.a_log,
                .dt_bias = weights.dt_bias,
                .state = state_.recurrent.Row(0),
                .out = AsHeads(out, net.value_heads)},
       .output_norm = weights.output_norm,
       .output_epsilon = workspace_.config().norm_epsilon,
       .gate = AsHeads(gates.Cols(0, out.cols), net.value_heads)});
  Project(backend, out, weights.output, true, residual);
}

}  // namespace kvlab
