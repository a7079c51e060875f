#include "engine/probes/probes.h"

#include <cmath>

#include "engine/cache/trial_copy.h"
#include "engine/fit/tables.h"
#include "engine/probes/co_attention.h"

namespace kvlab {
namespace {

// Asks whether the output projection shrinks a codec's error in the values.
class ProjectionProbe {
 public:
  struct Errors {
    double before;
    double after;
  };

  ProjectionProbe(Arena& arena, const AttentionShape& shape, const Probe& probe)
      : trial_(arena, shape, probe.values),
        exact_(arena.TakeMatrix(Type::kF32, shape.tile, shape.hidden)),
        decoded_(arena.TakeMatrix(Type::kF32, shape.tile, shape.hidden)),
        sums_(arena.Take<double>(4)) {}

  Errors Measure(AttentionLayer& layer, const FittedCodec& fitted) {
    Backend& backend = layer.workspace().backend();
    trial_.Make(layer, Side::kValues, fitted);
    backend.Zero(sums_, 4 * sizeof(double));
    const auto project = [&](const Matrix& heads, const Matrix& room) {
      const Matrix out = room.Rows(0, heads.rows);
      backend.MatMul(heads, layer.output().weight, false, out);
      return out;
    };
    trial_.Attend(layer, layer.scored_queries(), [&](const Matrix& exact, const Matrix& decoded) {
      backend.AddSquaredError(exact, decoded, sums_);
      backend.AddSquaredError(project(exact, exact_), project(decoded, decoded_), sums_ + 2);
    });
    const std::vector<double> sums = DownloadAll(backend, sums_, 4);
    const auto ratio = [&](int first) {
      return sums[first + 1] == 0 ? 0 : std::sqrt(sums[first + 1] / sums[first]);
    };
    return {ratio(0), ratio(2)};
  }

 private:
  TrialCopy trial_;
  Matrix exact_;    // [tile, hidden]
  Matrix decoded_;  // [tile, hidden]
  double* sums_;    // AddSquaredError()'s, before and after.
};

}  // namespace

int64_t ProbeBytes(const AttentionShape& shape, const Probe& probe) {
  return probe.kind == ProbeKind::kCoAttention ? BytesOf<CoAttentionProbe>(shape, probe)
                                               : BytesOf<ProjectionProbe>(shape, probe);
}

std::vector<ProbeFigure> RunProbe(AttentionLayer& layer, const Probe& probe,
                                  const std::vector<Table>& tables) {
  const Workspace& workspace = layer.workspace();
  const FittedCodec fitted = FindFitted(UseOf(probe), workspace.config(), layer.index(), tables);
  const auto figure = [&](const char* name, double value) {
    if (!std::isfinite(value))
      FailNonFinite(fmt::format("probe {} at layer {}", probe.name, layer.index()));
    return ProbeFigure{probe.name, layer.index(), name, value};
  };
  if (probe.kind == ProbeKind::kCoAttention) {
    if (layer.spec().window > 0) return {};  // The scored queries hardly see the context.
    const auto run = LayOut<CoAttentionProbe>(workspace.job_arena(), layer.shape(), probe);
    return {figure("margin", run.Margin(layer, fitted.centroids))};
  }
  const auto errors =
      LayOut<ProjectionProbe>(workspace.job_arena(), layer.shape(), probe).Measure(layer, fitted);
  return {figure("before", errors.before), figure("after", errors.after)};
}

}  // namespace kvlab
