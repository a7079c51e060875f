#include "engine/probes/survey.h"

#include <cmath>

#include "common/job/scripts.h"
#include "engine/fit/apply_arm.h"

namespace kvlab {
namespace {

// Enough for the usual block of 128 tokens to fill and leave its window.
constexpr int64_t kSurveyedQueries = 128;

class Surveyor {
 public:
  Surveyor(Arena& arena, const AttentionShape& shape, const std::vector<Arm>& arms, int layer)
      : keys_(TakeCacheCopy(arena, shape)),
        values_(TakeCacheCopy(arena, shape)),
        exact_(arena.TakeMatrix(shape.type, kSurveyedQueries, shape.hidden)),
        tried_(arena.TakeMatrix(shape.type, kSurveyedQueries, shape.hidden)),
        sums_(arena.Take<double>(2)) {
    int64_t most = 0;
    for (const Arm& arm : arms) most = std::max(most, ArmCacheBytes(shape, arm, layer));
    arm_room_ = arena.Lend(most);
  }

  std::vector<ProbeFigure> Run(AttentionLayer& layer, const ProbeJob& job,
                               JobScripts& scripts) const {
    Backend& backend = layer.workspace().backend();
    backend.Convert(layer.cache().keys, 1, keys_);
    backend.Convert(layer.cache().values, 1, values_);
    const Matrix exact = Attend(layer, exact_);
    std::vector<ProbeFigure> figures;
    for (const Arm& arm : job.arms) {
      const CacheOutcome outcome = ApplyArm(arm, job.tables, scripts, layer, arm_room_);
      backend.Zero(sums_, 2 * sizeof(double));
      backend.AddSquaredError(exact, Attend(layer, tried_), sums_);
      const std::vector<double> sums = DownloadAll(backend, sums_, 2);
      if (!std::isfinite(sums[1]))
        FailNonFinite(fmt::format("layer {} under {}", layer.index(), arm.name));
      const auto add = [&](const char* figure, double value) {
        figures.push_back({arm.name, layer.index(), figure, value});
      };
      add(kSurveyError, SquaredError{sums[0], sums[1]}.Relative());
      if (Scripted(arm)) {
        add(kSurveyKeyBits, outcome.keys.holding.ReadingBits());
        add(kSurveyValueBits, outcome.values.holding.ReadingBits());
        add(kSurveyLooksAhead, scripts.looks_ahead() ? 1 : 0);
      }
      backend.Convert(keys_, 1, layer.cache().keys);
      backend.Convert(values_, 1, layer.cache().values);
      layer.ForgetWindowsAndDropped();
      layer.workspace().KeepAlive();
    }
    return figures;
  }

 private:
  // The residual stream after the layer's attention, for the middle of the queries past the
  // context.
  static Matrix Attend(AttentionLayer& layer, const Matrix& room) {
    Workspace& workspace = layer.workspace();
    const Sequence& sequence = workspace.sequence();
    const int64_t count = std::min(kSurveyedQueries, sequence.length - sequence.context);
    const int64_t first = (sequence.context + sequence.length - count) / 2;
    for (const TokenRange& tile : Tiles({first, first + count}, layer.shape().tile)) {
      const Matrix rows = room.Rows(tile.begin - first, tile.size());
      workspace.backend().Convert(AsHeads(workspace.ReadResidual(tile)), 1, AsHeads(rows));
      layer.Add(tile, rows);
    }
    return room.Rows(0, count);
  }

  Heads keys_;  // The exact cache, while an arm's stands in its place.
  Heads values_;
  Matrix exact_;  // [kSurveyedQueries, hidden]
  Matrix tried_;
  double* sums_;  // AddSquaredError()'s.
  Arena arm_room_;
};

}  // namespace

int64_t SurveyBytes(const AttentionShape& shape, const std::vector<Arm>& arms, int layer) {
  return arms.empty() ? 0 : BytesOf<Surveyor>(shape, arms, layer);
}

std::vector<ProbeFigure> SurveyLayer(AttentionLayer& layer, const ProbeJob& job,
                                     JobScripts& scripts) {
  if (job.arms.empty()) return {};
  return LayOut<Surveyor>(layer.workspace().job_arena(), layer.shape(), job.arms, layer.index())
      .Run(layer, job, scripts);
}

}  // namespace kvlab
