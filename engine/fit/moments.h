#pragma once

#include <map>
#include <set>
#include <tuple>

#include "engine/blocks/layer_view.h"
#include "engine/fit/tables.h"

// Statistics ("moments") of an exact cache and of the attention that reads it. The trellis grid and
// the basis `oscar` are fitted to them. They do not depend on the quantizer's number of bits or on
// the span's length.
namespace kvlab {

// The statistics of one KV head's keys or values. Those of keys are taken before RoPE.
struct HeadMoments {
  std::vector<float> means;  // [means, dim]: the centres that k-means finds in the vectors.
  std::vector<float> choosers;
  // Both are [dim, dim]. The first is the covariance of a vector less its nearest mean. The second
  // is the matrix H for which an error e in a vector causes a squared output error of about e'He.
  std::vector<double> covariance;
  std::vector<double> metric;
};

// The settings of a quantizer that change its moments. Quantizers with equal settings share one set
// of moments.
struct MomentsKind {
  static MomentsKind Of(const CodecUse& use);

  bool oscar = false;    // If set, only `covariance` is filled in, for the basis `oscar`.
  bool distant = false;  // Whether to ignore attention to the first token and to recent ones.
  int means = 0;

  auto operator<=>(const MomentsKind&) const = default;
};

// Maps a kind, a layer and a side to the moments of each KV head.
using Moments = std::map<std::tuple<MomentsKind, int, Side>, std::vector<HeadMoments>>;

// Returns the kinds that an experiment needs in any layer.
std::set<MomentsKind> MomentsNeeded(const Experiment& experiment, const ModelConfig& config);

// Gathers moments during one pass over several passages. It keeps the current layer's keys and
// values on the host, and also those of any layer whose cache later layers read.
class MomentsGatherer {
 public:
  // `tokens` is the total length of the passages.
  MomentsGatherer(std::set<MomentsKind> kinds, int64_t tokens, Moments& moments);
  ~MomentsGatherer();

  // Adds one layer's data for one passage. If the layer reads another layer's cache, its attention
  // counts towards the moments of that other layer.
  void Add(const LayerView& layer);
  // Computes the moments of the layers whose vectors are still held.
  void Finish();

 private:
  struct Layer;

  void Complete(int index, const Layer& layer);

  std::set<MomentsKind> kinds_;
  int64_t tokens_;
  Moments& moments_;
  std::map<int, std::unique_ptr<Layer>> layers_;
};

// Fits the trellis grid's transform if `use` has that grid, and otherwise the `oscar` basis. The
// transform is fitted for spans of up to `longest` tokens.
FittedCodec FitFromMoments(const Moments& moments, const CodecUse& use, const AttentionSpec& spec,
                           int layer, int64_t longest);

}  // namespace kvlab
