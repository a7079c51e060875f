// The mixture-of-experts block. It routes a batch of tokens, and then loads and runs the experts
// one at a time, so the device needs memory for only one expert.

#include <cmath>
#include <numeric>

#include "engine/blocks/mlp.h"

namespace kvlab {
namespace {

struct ExpertsScratch {
  ExpertsScratch(Arena& arena, const PassShape& shape, const ExpertsSpec& spec, int dense_width)
      : inputs(arena.TakeMatrix(shape.type(), shape.batch(), shape.config.hidden)),
        sums(arena.TakeMatrix(Type::kF32, shape.batch(), shape.config.hidden)),
        logits(arena.TakeMatrix(Type::kF32, shape.tiles.tokens, spec.count)),
        shared_logits(arena.TakeMatrix(Type::kF32, shape.batch(), 1)),
        indices(arena.Take<int32_t>(shape.batch() * spec.chosen)),
        weights(arena.Take<float>(shape.batch() * spec.chosen)),
        rows(arena.TakeMatrix(shape.type(), shape.tiles.tokens, shape.config.hidden)),
        wide(arena.TakeMatrix(
            shape.type(), shape.tiles.tokens,
            2 * int64_t{std::max({spec.width, spec.shared_width, dense_width})})) {}

  Matrix inputs;         // [batch, hidden]
  Matrix sums;           // [batch, hidden], fp32.
  Matrix logits;         // [tile, experts], fp32.
  Matrix shared_logits;  // [batch, 1], fp32.
  // Both arrays are [batch, experts per token]. Routing fills them with each token's experts and
  // their weights. While an expert runs, they list its tokens and their weights instead.
  int32_t* indices;
  float* weights;
  Matrix rows;  // [tile, hidden]
  Matrix wide;  // [tile, 2 * the largest intermediate size of any MLP in the block]
};

// The tokens of a batch that go to one expert.
struct Assignment {
  std::vector<int32_t> rows;
  std::vector<float> weights;
};

class Experts final : public Block {
 public:
  Experts(WeightList& weights, const ExpertsSpec& spec, const MlpSpec& dense)
      : config_(weights.config()),
        spec_(spec),
        prefix_(weights.prefix()),
        dense_width_(dense.width) {
    using enum WeightList::Kind;
    const int hidden = weights.hidden();
    norm_ = ListMlpNorm(weights);
    // bitsandbytes converts a router to NF4 only if it is an nn.Linear, as Gemma 4's is.
    router_ = weights.Stack({{spec.router, spec.count, has_dense() ? kLinear : kRouter}}, hidden,
                            spec.bias);
    if (spec.shared_width > 0)
      shared_gate_ = weights.Stack({{"mlp.shared_expert_gate", 1}}, hidden);
    if (!has_dense()) return;
    dense_ = ListMlp(weights, "mlp", dense);
    dense_norm_ = std::exchange(norm_, weights.Norm("pre_feedforward_layernorm_2", hidden));
    router_norm_ =
        weights.Tensor("router.scale", hidden, 1, 1 / std::sqrt(static_cast<float>(hidden)));
    dense_output_norm_ = weights.Norm("post_feedforward_layernorm_1", hidden);
    output_norm_ = weights.Norm("post_feedforward_layernorm_2", hidden);
    sum_norm_ = weights.Norm("post_feedforward_layernorm", hidden);
  }

  ArenaSizes Sizes(const PassShape& shape) const override {
    ArenaSizes sizes{.layer = BytesOf<ExpertsScratch>(shape, spec_, dense_width_)};
    for (const int expert : {0, Total() - 1}) {
      WeightList list({}, config_, shape.type(), prefix_);
      List(list, expert, /*fused=*/false);
      sizes.step = std::max(sizes.step, list.bytes());
      sizes.staging = std::max(sizes.staging, list.StagingBytes(shape));
    }
    return sizes;
  }

  Work Count(int64_t /*length*/, int64_t wanted) const override {
    const Linear experts{{.rows = 3 * (int64_t{spec_.chosen} * spec_.width + spec_.shared_width),
                          .cols = config_.hidden}};
    return {experts.Flops(wanted) + router_.Flops(wanted) + dense_.Flops(wanted)};
  }

  int64_t CheckUnlisted(WeightSource& model) const override {
    WeightList list({}, config_, Type::kF32, prefix_);
    for (int expert = 0; expert < Total(); ++expert) List(list, expert, IsFused(model));
    Scales(model);
    return list.Check(model);
  }

  void BeginBatch(const TokenRange& batch) override {
    batch_ = batch;
    scratch_ =
        LayOut<ExpertsScratch>(workspace_->layer_arena(), workspace_->shape(), spec_, dense_width_);
    RouteBatch();
    const std::vector<Assignment> assignments = Assign();
    workspace_->backend().Zero(scratch_->sums.data, scratch_->sums.Rows(0, batch.size()).bytes());
    for (int expert = 0; expert < Total(); ++expert) {
      if (!assignments[expert].rows.empty()) Run(expert, assignments[expert]);
    }
    workspace_->model().ReleasePages();
  }

  void Add(const TokenRange& tile, const Matrix& residual) override {
    Backend& backend = workspace_->backend();
    const Matrix out = ConvertInto(
        backend, scratch_->sums.Rows(tile.begin - batch_.begin, tile.size()), scratch_->rows);
    if (!has_dense()) return backend.AddRows(out, nullptr, nullptr, residual);
    backend.RmsNorm(AsHeads(out), output_norm_, config_.norm_epsilon, AsHeads(out));
    const Matrix wide =
        dense_.Widen(*workspace_, workspace_->Normalize(residual, dense_norm_), scratch_->wide);
    dense_.down.AddTo(*workspace_, wide, dense_output_norm_, out);
    backend.AddRows(workspace_->Normalize(out, sum_norm_), nullptr, nullptr, residual);
  }

 private:
  bool has_dense() const { return dense_width_ > 0; }
  // Counts the experts. The shared expert, if there is one, has the last index.
  int Total() const { return spec_.count + (spec_.shared_width > 0 ? 1 : 0); }

  bool IsFused(const WeightSource& model) const {
    const std::string module = prefix_ + spec_.module;
    return model.Has(module + ".gate_up_proj") ||
           (spec_.interleaved && !model.Has(module + ".0.gate_proj.weight"));
  }

  GatedMlp List(WeightList& list, int expert, bool fused) const {
    if (expert == spec_.count) return ListMlp(list, "mlp.shared_expert", {spec_.shared_width});
    if (!fused)
      return ListMlp(list, fmt::format("{}.{}", spec_.module, expert), {spec_.width, spec_.bias});
    const auto stack = [&](const char* name, int64_t outputs, int64_t inputs, bool halves) {
      const TensorPart part{expert, spec_.count, spec_.interleaved, spec_.interleaved && halves};
      return list.Stack({{spec_.module + name, outputs, WeightList::Kind::kBare, part}}, inputs,
                        spec_.bias);
    };
    return {stack(".gate_up_proj", 2 * int64_t{spec_.width}, config_.hidden, true),
            stack(".down_proj", config_.hidden, spec_.width, false)};
  }

  // Returns the factor that multiplies each expert's output. It is 1 except in Gemma 4.
  std::vector<float> Scales(WeightSource& model) const {
    std::vector<float> scales(spec_.count, 1);
    if (!has_dense()) return scales;
    std::vector<float> room;
    const StoredMatrix stored =
        model.Tensor(prefix_ + "router.per_expert_scale", spec_.count, 1).WithData(room);
    for (int i = 0; i < spec_.count; ++i) scales[i] = WeightAt(stored, i, 0);
    return scales;
  }

  void RouteBatch() {
    Backend& backend = workspace_->backend();
    for (const TokenRange& tile : Tiles(batch_, scratch_->rows.rows)) {
      const int64_t first = tile.begin - batch_.begin;
      const Matrix residual = workspace_->ReadResidual(sequence_->RowsOf(tile));
      const Matrix inputs = scratch_->inputs.Rows(first, tile.size());
      backend.RmsNorm(AsHeads(residual), norm_, config_.norm_epsilon, AsHeads(inputs));
      const Matrix logits = scratch_->logits.Rows(0, tile.size());
      router_.Project(backend, has_dense() ? workspace_->Normalize(residual, router_norm_) : inputs,
                      false, logits);
      backend.Route(logits, spec_.chosen, spec_.over_chosen,
                    scratch_->indices + first * spec_.chosen,
                    scratch_->weights + first * spec_.chosen);
      if (spec_.shared_width > 0)
        shared_gate_.Project(backend, inputs, false,
                             scratch_->shared_logits.Rows(first, tile.size()));
    }
  }

  std::vector<Assignment> Assign() const {
    Backend& backend = workspace_->backend();
    const int64_t count = batch_.size() * spec_.chosen;
    const std::vector<int32_t> chosen = DownloadAll(backend, scratch_->indices, count);
    const std::vector<float> weights = DownloadAll(backend, scratch_->weights, count);
    const std::vector<float> scales = Scales(workspace_->model());
    std::vector<Assignment> assignments(Total());
    for (int64_t i = 0; i < count; ++i) {
      assignments[chosen[i]].rows.push_back(static_cast<int32_t>(i / spec_.chosen));
      assignments[chosen[i]].weights.push_back(weights[i] * scales[chosen[i]]);
    }
    if (spec_.shared_width == 0) return assignments;
    Assignment& shared = assignments.back();
    shared.rows.resize(batch_.size());
    std::iota(shared.rows.begin(), shared.rows.end(), 0);
    shared.weights = DownloadAll(backend, scratch_->shared_logits.Row(0), batch_.size());
    for (float& weight : shared.weights) weight = Sigmoid(weight);
    return assignments;
  }

  // Loads one expert and applies it to its tokens. This returns without waiting for a GPU, so the
  // next expert is uploaded while this one is still being computed.
  void Run(int expert, const Assignment& assignment) {
    Backend& backend = workspace_->backend();
    WeightList list(workspace_->step_arena(), config_, workspace_->shape().type(), prefix_);
    const GatedMlp mlp = List(list, expert, IsFused(workspace_->model()));
    list.Stage(*workspace_);
    list.Load(*workspace_);
    UploadAll(backend, assignment.rows, scratch_->indices);
    UploadAll(backend, assignment.weights, scratch_->weights);
    for (const TokenRange& part : Tiles({0, std::ssize(assignment.rows)}, scratch_->rows.rows)) {
      const Matrix rows = scratch_->rows.Rows(0, part.size());
      backend.GatherRows(scratch_->inputs, scratch_->indices + part.begin, rows);
      mlp.down.Project(backend, mlp.Widen(*workspace_, rows, scratch_->wide), false, rows);
      backend.AddRows(rows, scratch_->indices + part.begin, scratch_->weights + part.begin,
                      scratch_->sums);
    }
  }

  const ModelConfig& config_;
  const ExpertsSpec& spec_;
  std::string prefix_;
  int dense_width_;
  const float* norm_;
  Linear router_;
  Linear shared_gate_;
  // The next six members are used only if a dense MLP runs in parallel with the experts.
  GatedMlp dense_;
  const float* dense_norm_ = nullptr;
  const float* router_norm_ = nullptr;
  const float* dense_output_norm_ = nullptr;
  const float* output_norm_ = nullptr;
  const float* sum_norm_ = nullptr;

  TokenRange batch_;
  std::optional<ExpertsScratch> scratch_;
};

}  // namespace

std::unique_ptr<Block> MakeExperts(WeightList& weights, const ExpertsSpec& spec,
                                   const MlpSpec& dense) {
  return std::make_unique<Experts>(weights, spec, dense);
}

}  // namespace kvlab
