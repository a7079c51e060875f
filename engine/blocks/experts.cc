// The mixture-of-experts block. It routes a batch of tokens, and then loads and runs the experts a
// few at a time, so the device needs memory for only those few.

#include <cmath>

#include "engine/blocks/expert_schedule.h"
#include "engine/blocks/mlp.h"
#include "engine/blocks/sigmoid_router.h"

namespace kvlab {
namespace {

// A GPU runs small experts in groups, since each alone would be too little work for a kernel
// launch. A group has at most 4 * `tile` / `spec.width` experts, where `tile` is the number of
// tokens processed at a time and `spec.width` is an expert's intermediate size. The larger the
// groups, the less often each token's sum of outputs is read and written.
ExpertLimits LimitsOf(const PassShape& shape, const ExpertsSpec& spec) {
  const int64_t tile = shape.tiles.tokens;
  const int64_t unit = shape.backend.group_rows;
  const int64_t experts = std::min<int64_t>({4 * tile / spec.width, spec.count, 64});
  if (unit == 1 || tile < unit || experts < 2) return {1, tile};
  // A slot is one token's input row for one expert. A group of experts gets 25% more slots than it
  // needs on average, plus padding, up to a memory limit. batch(false) leaves out the tokens of
  // branches, which are extra arms that share this pass. The number of slots decides how the matrix
  // products are split, and so how they round, and branches must not change the reference's
  // rounding.
  constexpr int64_t kMostBytes = 1 << 30;
  const int64_t usual = experts * (shape.batch(false) * spec.chosen / spec.count * 5 / 4 + unit);
  const int64_t most = kMostBytes / SizeOf(shape.type()) / (shape.config.hidden + 2 * spec.width);
  return {static_cast<int>(experts),
          (std::max(std::min(usual, most), tile) + unit - 1) / unit * unit, unit};
}

struct ExpertsScratch {
  ExpertsScratch(Arena& arena, const PassShape& shape, const ExpertsSpec& spec, int dense_width)
      : limits(LimitsOf(shape, spec)),
        inputs(arena.TakeMatrix(shape.type(), shape.batch(true), shape.config.hidden)),
        sums(arena.TakeMatrix(Type::kF32, shape.batch(true), shape.config.hidden)),
        logits(arena.TakeMatrix(Type::kF32, shape.tiles.tokens, spec.count)),
        shared_logits(arena.TakeMatrix(Type::kF32, shape.batch(true), 1)),
        rows(arena.TakeMatrix(shape.type(), limits.slots, shape.config.hidden)),
        wide(arena.TakeMatrix(shape.type(), limits.slots,
                              2 * int64_t{std::max(spec.width, spec.shared_width)})),
        dense_wide(arena.TakeMatrix(shape.type(), shape.tiles.tokens, 2 * int64_t{dense_width})) {
    const int64_t slots = shape.batch(true) * spec.chosen + spec.count * (limits.unit - 1);
    for (int32_t** array : {&indices, &targets, &next}) *array = arena.Take<int32_t>(slots);
    weights = arena.Take<float>(slots);
  }

  ExpertLimits limits;
  Matrix inputs;         // [batch, hidden]
  Matrix sums;           // [batch, hidden], fp32.
  Matrix logits;         // [tile, experts], fp32.
  Matrix shared_logits;  // [batch, 1], fp32.
  Matrix rows;           // [limits.slots, hidden]
  Matrix wide;           // [limits.slots, 2 * the width of the widest expert]
  Matrix dense_wide;     // [tile, 2 * the width of the dense MLP]
  // Routing fills these two with each token's experts and their weights. After that, they and the
  // next two hold the arrays of an ExpertSchedule.
  int32_t* indices = nullptr;
  float* weights = nullptr;
  int32_t* targets = nullptr;
  int32_t* next = nullptr;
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
    // bitsandbytes converts a router to NF4 only if it is an nn.Linear. Gemma 4's router is one,
    // and has_dense() is true only for Gemma 4.
    router_ = weights.Stack({{spec.router, spec.count, has_dense() ? kLinear : kRouter}}, hidden,
                            spec.bias);
    if (spec.sigmoid)
      choice_bias_ = weights.Tensor(spec.router + ".e_score_correction_bias", spec.count);
    if (has_shared_gate()) shared_gate_ = weights.Stack({{"mlp.shared_expert_gate", 1}}, hidden);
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
    // The shared expert, which has the last index, is always in a group of its own.
    for (const TokenRange group :
         {TokenRange{0, LimitsOf(shape, spec_).experts}, {Total() - 1, Total()}}) {
      WeightList list({}, config_, shape.type(), prefix_);
      for (int64_t expert = group.begin; expert < group.end; ++expert)
        List(list, static_cast<int>(expert), /*fused=*/false);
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

  void CheckUnlisted(WeightSource& model, WeightTally& tally) const override {
    WeightList list({}, config_, Type::kF32, prefix_);
    for (int expert = 0; expert < Total(); ++expert) List(list, expert, IsFused(model));
    if (has_dense()) StoredScales(model);
    list.Check(model, tally);
  }

  void BeginBatch(Workspace& workspace, const TokenRange& rows) override {
    workspace_ = &workspace;
    batch_ = rows;
    scratch_ =
        LayOut<ExpertsScratch>(workspace.layer_arena(), workspace.shape(), spec_, dense_width_);
    RoutedTokens routed = RouteBatch();
    StartSums();  // A GPU does this while the host makes the schedule.
    const ExpertSchedule schedule = Schedule(std::move(routed));
    Backend& backend = workspace.backend();
    UploadAll(backend, schedule.tokens, scratch_->indices);
    UploadAll(backend, schedule.rows, scratch_->targets);
    UploadAll(backend, schedule.weights, scratch_->weights);
    UploadAll(backend, schedule.next, scratch_->next);
    const auto gather = [&](const TokenRange& slots, const Matrix& room) {
      backend.GatherRows(scratch_->inputs, scratch_->indices + slots.begin, room);
      return room;
    };
    const auto scatter = [&](const TokenRange& slots, const Matrix& outputs) {
      backend.AddRows(outputs,
                      {scratch_->targets + slots.begin, scratch_->weights + slots.begin,
                       scratch_->next + slots.begin},
                      scratch_->sums);
    };
    for (const Group& group : schedule.groups) Run(group, gather, scatter);
    workspace.model().ReleasePages();
  }

  void Add(const TokenRange& tile, const Matrix& residual) override {
    Backend& backend = workspace_->backend();
    const Matrix sums =
        scratch_->sums.Rows(sequence_->RowsOf(tile).begin - batch_.begin, tile.size());
    if (!has_dense()) return backend.AddRows(sums, {}, residual);
    const Matrix out = ConvertInto(backend, sums, scratch_->rows);
    backend.RmsNorm(AsHeads(out), output_norm_, config_.norm_epsilon, AsHeads(out));
    const Matrix wide = dense_.Widen(*workspace_, workspace_->Normalize(residual, dense_norm_),
                                     scratch_->dense_wide);
    dense_.down.AddTo(*workspace_, wide, dense_output_norm_, out);
    backend.AddRmsNorm(out, sum_norm_, config_.norm_epsilon, residual);
  }

 private:
  using Group = std::vector<ExpertSchedule::Run>;

  bool has_dense() const { return dense_width_ > 0; }
  bool has_shared_gate() const { return spec_.shared_width > 0 && spec_.shared_gate; }
  // Counts the experts. The shared expert, if there is one, has the last index.
  int Total() const { return spec_.count + (spec_.shared_width > 0 ? 1 : 0); }

  bool IsFused(const WeightSource& model) const {
    const std::string module = prefix_ + spec_.module;
    return model.Has(module + ".gate_up_proj") ||
           (spec_.interleaved && !model.Has(module + ".0.gate_proj.weight"));
  }

  GatedMlp List(WeightList& list, int expert, bool fused) const {
    if (expert == spec_.count) return ListMlp(list, spec_.shared_module, {spec_.shared_width});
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

  // Returns the factors by which Gemma 4 multiplies the experts' outputs.
  StoredMatrix StoredScales(WeightSource& model) const {
    return model.Tensor(prefix_ + "router.per_expert_scale", spec_.count, 1);
  }

  RoutedTokens RouteBatch() {
    Backend& backend = workspace_->backend();
    RoutedTokens routed;
    for (const TokenRange& tile : Tiles(batch_, scratch_->logits.rows)) {
      const int64_t first = tile.begin - batch_.begin;
      const Matrix residual = workspace_->ReadResidual(tile);
      const Matrix inputs = scratch_->inputs.Rows(first, tile.size());
      backend.RmsNorm(AsHeads(residual), norm_, config_.norm_epsilon, AsHeads(inputs));
      const Matrix logits = scratch_->logits.Rows(0, tile.size());
      router_.Project(backend, has_dense() ? workspace_->Normalize(residual, router_norm_) : inputs,
                      false, logits);
      if (spec_.sigmoid) {
        RouteBySigmoid(spec_, DownloadFloats(backend, logits),
                       DownloadAll(backend, choice_bias_, spec_.count), routed);
      } else {
        backend.Route(logits, spec_.chosen, spec_.over_chosen,
                      scratch_->indices + first * spec_.chosen,
                      scratch_->weights + first * spec_.chosen);
      }
      if (has_shared_gate())
        shared_gate_.Project(backend, inputs, false,
                             scratch_->shared_logits.Rows(first, tile.size()));
    }
    if (spec_.sigmoid) return routed;
    const int64_t count = batch_.size() * spec_.chosen;
    return {DownloadAll(backend, scratch_->indices, count),
            DownloadAll(backend, scratch_->weights, count)};
  }

  ExpertSchedule Schedule(RoutedTokens routed) const {
    auto [chosen, weights] = std::move(routed);
    if (has_dense()) {
      std::vector<float> room;
      const StoredMatrix scales = StoredScales(workspace_->model()).WithData(room);
      for (size_t i = 0; i < chosen.size(); ++i) weights[i] *= WeightAt(scales, chosen[i], 0);
    }
    return {chosen, weights, spec_.chosen, spec_.count, scratch_->limits};
  }

  // Sets each token's sum to the output of the shared expert, or to 0 if there is none.
  void StartSums() {
    Backend& backend = workspace_->backend();
    if (spec_.shared_width == 0)
      return backend.Zero(scratch_->sums.data, scratch_->sums.Rows(0, batch_.size()).bytes());
    std::vector<float> weights(batch_.size(), 1);
    if (has_shared_gate()) {
      weights = DownloadAll(backend, scratch_->shared_logits.Row(0), batch_.size());
      for (float& weight : weights) weight = Sigmoid(weight);
    }
    UploadAll(backend, weights, scratch_->weights);
    // The shared expert takes every token in order, so its rows need no gathering.
    const auto inputs = [&](const TokenRange& rows, const Matrix& /*room*/) {
      return scratch_->inputs.Rows(rows.begin, rows.size());
    };
    const auto store = [&](const TokenRange& rows, const Matrix& outputs) {
      backend.AddRows(outputs, {.weights = scratch_->weights + rows.begin, .from_zero = true},
                      scratch_->sums.Rows(rows.begin, rows.size()));
    };
    Run({{spec_.count, {0, batch_.size()}}}, inputs, store);
  }

  // Loads a group of experts and applies them to their tokens. This returns without waiting for a
  // GPU, so the next group is uploaded while this one is still being computed. For each range
  // of slots, `inputs` returns their rows, for which it may use `room`, and `take` gets the
  // outputs.
  void Run(const Group& group,
           const std::function<Matrix(const TokenRange& slots, const Matrix& room)>& inputs,
           const std::function<void(const TokenRange& slots, const Matrix& outputs)>& take) {
    Backend& backend = workspace_->backend();
    WeightList list(workspace_->step_arena(), config_, workspace_->shape().type(), prefix_);
    std::vector<GatedMlp> mlps;
    for (const ExpertSchedule::Run& run : group)
      mlps.push_back(List(list, run.expert, IsFused(workspace_->model())));
    list.Stage(*workspace_);
    list.Load(*workspace_);
    const int64_t width = mlps.front().down.weight.cols;
    for (const TokenRange& part :
         Tiles({group.front().slots.begin, group.back().slots.end}, scratch_->rows.rows)) {
      const auto project = [&](Linear GatedMlp::*linear, const Matrix& x, const Matrix& out) {
        std::vector<RowGroup> products;
        for (size_t i = 0; i < group.size(); ++i)
          products.push_back({group[i].slots.Within(part).size(), (mlps[i].*linear).weight});
        backend.GroupedMatMul(x, products, out);
        for (size_t i = 0; i < group.size() && (mlps[i].*linear).bias != nullptr; ++i) {
          const TokenRange slots = group[i].slots.Within(part);
          backend.AddBias((mlps[i].*linear).bias, out.Rows(slots.begin - part.begin, slots.size()));
        }
      };
      const Matrix rows = scratch_->rows.Rows(0, part.size());
      const Matrix wide = scratch_->wide.Rows(0, part.size()).Cols(0, 2 * width);
      project(&GatedMlp::gate_up, inputs(part, rows), wide);
      backend.Gate(AsHeads(wide.Cols(0, width)), config_.activation,
                   AsHeads(wide.Cols(width, width)));
      project(&GatedMlp::down, wide.Cols(width, width), rows);
      take(part, rows);
    }
    workspace_->device().keep_alive();
  }

  const ModelConfig& config_;
  const ExpertsSpec& spec_;
  std::string prefix_;
  int dense_width_;
  const float* norm_;
  Linear router_;
  const float* choice_bias_ = nullptr;  // [experts], for a sigmoid router.
  Linear shared_gate_;
  // The next six members are used only if a dense MLP runs in parallel with the experts.
  GatedMlp dense_;
  const float* dense_norm_ = nullptr;
  const float* router_norm_ = nullptr;
  const float* dense_output_norm_ = nullptr;
  const float* output_norm_ = nullptr;
  const float* sum_norm_ = nullptr;

  TokenRange batch_;  // Rows of the residual stream.
  std::optional<ExpertsScratch> scratch_;
};

}  // namespace

std::unique_ptr<Block> MakeExperts(WeightList& weights, const ExpertsSpec& spec,
                                   const MlpSpec& dense) {
  return std::make_unique<Experts>(weights, spec, dense);
}

}  // namespace kvlab
