#include "engine/cache/key_grouper.h"

#include <bit>

#include "engine/cache/attention_shape.h"
#include "engine/quant/key_groups.h"

namespace kvlab {

KeyGrouper::KeyGrouper(Arena& arena, KeyGrouping rule, int count, int64_t rows, int dim)
    : rule_(rule),
      count_(count),
      keys_(arena.TakeMatrix(Type::kF32, rule == KeyGrouping::kRandom ? 0 : rows, dim)),
      centroids_(arena.TakeMatrix(Type::kF32, rule == KeyGrouping::kKmeans ? count : 0, dim)),
      groups_(arena.Take<int32_t>(rows)) {}

void KeyGrouper::BeginHead(Backend& backend, const std::vector<float>& centroids, int head) const {
  if (rule_ != KeyGrouping::kKmeans) return;
  backend.Upload(&centroids[head * centroids_.rows * centroids_.cols], centroids_.bytes(),
                 centroids_.data);
}

const int32_t* KeyGrouper::Assign(Backend& backend, const Matrix& keys,
                                  int64_t first_position) const {
  if (rule_ == KeyGrouping::kRandom) {
    std::vector<int32_t> groups(keys.rows);
    for (int64_t i = 0; i < keys.rows; ++i) groups[i] = RandomGroup(first_position + i, count_);
    UploadAll(backend, groups, groups_);
    return groups_;
  }
  if (rule_ == KeyGrouping::kKmeans) {
    backend.NearestCentroids(ConvertInto(backend, keys, keys_), centroids_, groups_);
  } else {
    const Matrix x = keys_.Rows(0, keys.rows);
    backend.CodeRows({AsHeads(keys), AsHeads(x), {HadamardWidth(static_cast<int>(x.cols))}});
    backend.SignGroups(x, std::countr_zero(static_cast<unsigned>(count_)), groups_);
  }
  return groups_;
}

}  // namespace kvlab
