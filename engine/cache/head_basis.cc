#include "engine/cache/head_basis.h"

#include "common/base/split_mix.h"
#include "engine/cache/attention_shape.h"
#include "engine/quant/hadamard.h"

namespace kvlab {
namespace {

int WidthOf(const Codec& codec, int dim) {
  if (codec.basis != Basis::kHadamard && codec.basis != Basis::kOscar) return 0;
  return codec.hadamard_width > 0 ? codec.hadamard_width : HadamardWidth(dim);
}

float SignOf(std::optional<int64_t> seed, int64_t channel) {
  return seed && SplitMix64(SplitMix64(*seed) + channel) % 2 == 1 ? -1 : 1;
}

// Returns a [dim, dim] signed permutation matrix. If `in_pairs` is set, it makes channels i and i +
// dim / 2 neighbours. If there is a `seed`, it negates a pseudo-random subset of the channels.
std::vector<float> SignedOrder(std::optional<int64_t> seed, bool in_pairs, int64_t dim) {
  std::vector<float> matrix(dim * dim);
  for (int64_t i = 0; i < dim; ++i) {
    const int64_t channel = in_pairs ? i / 2 + i % 2 * (dim / 2) : i;
    matrix[i * dim + channel] = SignOf(seed, i);
  }
  return matrix;
}

}  // namespace

bool SameKindOfBasis(const Codec& a, const Codec& b, int dim) {
  return a.basis == b.basis && WidthOf(a, dim) == WidthOf(b, dim) && a.signs == b.signs &&
         a.in_pairs == b.in_pairs;
}

std::vector<float> BasisMatrix(const Codec& codec, const std::vector<float>& bases, int head,
                               int64_t dim) {
  if (codec.basis == Basis::kNone && !codec.in_pairs) return {};
  std::vector<float> matrix = SignedOrder(codec.signs, codec.in_pairs, dim);
  const int width = WidthOf(codec, static_cast<int>(dim));
  std::vector<float> column(dim);
  for (int64_t k = 0; k < dim; ++k) {
    for (int64_t i = 0; i < dim; ++i)
      column[i] = bases.empty() ? matrix[i * dim + k] : bases[(head * dim + i) * dim + k];
    for (int64_t i = 0; width > 0 && i < dim; i += width) HadamardInPlace(&column[i], width);
    for (int64_t i = 0; i < dim; ++i) matrix[i * dim + k] = column[i];
  }
  return matrix;
}

HeadBasis::HeadBasis(Arena& arena, const Codec& codec, int64_t rows, int dim)
    : dim_(dim),
      hadamard_width_(WidthOf(codec, dim)),
      sign_seed_(codec.signs),
      signs_(codec.signs ? arena.Take<float>(dim) : nullptr),
      in_pairs_(codec.in_pairs) {
  if (!in_pairs_ && codec.basis != Basis::kOutput && codec.basis != Basis::kOscar) return;
  matrix_ = arena.TakeMatrix(Type::kF32, dim, dim);
  inverse_ = arena.TakeMatrix(Type::kF32, dim, dim);
  product_ = arena.TakeMatrix(Type::kF32, rows, dim);
}

void HeadBasis::BeginHead(Backend& backend, const std::vector<float>& bases, int head) const {
  if (sign_seed_) {
    std::vector<float> signs(dim_);
    for (int i = 0; i < dim_; ++i) signs[i] = SignOf(sign_seed_, i);
    UploadAll(backend, signs, signs_);
  }
  const int64_t dim = matrix_.rows;
  if (dim == 0) return;
  const std::vector<float> order = SignedOrder({}, true, in_pairs_ ? dim : 0);
  const float* basis = in_pairs_ ? order.data() : &bases[head * dim * dim];
  std::vector<float> inverse(dim * dim);
  for (int64_t i = 0; i < dim * dim; ++i) inverse[i % dim * dim + i / dim] = basis[i];
  backend.Upload(basis, matrix_.bytes(), matrix_.data);
  UploadAll(backend, inverse, inverse_.Row(0));
}

void HeadBasis::Run(Backend& backend, RowsCall call, Crossings crossings,
                    const Matrix& room) const {
  const auto stacked = [&](const Matrix& x) { return AsStackedHeads(x, call.x.heads); };
  const Heads out = call.out;
  const bool has_matrix = matrix_.rows > 0;
  if (crossings.enter) call.enter = {hadamard_width_, signs_};
  if (crossings.leave) call.leave = {hadamard_width_, signs_};
  if (crossings.enter && has_matrix) {
    if (call.x.data != room.data) backend.Convert(call.x, 1, stacked(room));
    call.x = stacked(Multiply(backend, matrix_, room));
  }
  if (crossings.leave && has_matrix) call.out = stacked(room);
  if (!call.DoesNothing()) backend.CodeRows(call);
  if (crossings.leave && has_matrix)
    backend.Convert(stacked(Multiply(backend, inverse_, room)), 1, out);
}

Matrix HeadBasis::Multiply(Backend& backend, const Matrix& matrix, const Matrix& x) const {
  const Matrix product = product_.Rows(0, x.rows);
  backend.MatMul(x, matrix, false, product);
  return product;
}

}  // namespace kvlab
