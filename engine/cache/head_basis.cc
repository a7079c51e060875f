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

// Returns a [dim, dim] signed permutation matrix. If `in_pairs` is set, it makes channels i and i +
// dim / 2 neighbours. If there is a `seed`, it negates a pseudo-random subset of the channels.
std::vector<float> SignedOrder(std::optional<int64_t> seed, bool in_pairs, int64_t dim) {
  std::vector<float> matrix(dim * dim);
  for (int64_t i = 0; i < dim; ++i) {
    const int64_t channel = in_pairs ? i / 2 + i % 2 * (dim / 2) : i;
    matrix[i * dim + channel] = seed && SplitMix64(SplitMix64(*seed) + i) % 2 == 1 ? -1 : 1;
  }
  return matrix;
}

}  // namespace

bool SameBasis(const Codec& a, const Codec& b, int dim) {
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
    : hadamard_width_(WidthOf(codec, dim)), signs_(codec.signs), in_pairs_(codec.in_pairs) {
  if (!signs_ && !in_pairs_ && codec.basis != Basis::kOutput && codec.basis != Basis::kOscar)
    return;
  matrix_ = arena.TakeMatrix(Type::kF32, dim, dim);
  inverse_ = signs_ && !in_pairs_ ? matrix_ : arena.TakeMatrix(Type::kF32, dim, dim);
  product_ = arena.TakeMatrix(Type::kF32, rows, dim);
}

void HeadBasis::BeginHead(Backend& backend, const std::vector<float>& bases, int head) const {
  const int64_t dim = matrix_.rows;
  if (dim == 0) return;
  const bool fixed = signs_ || in_pairs_;
  const std::vector<float> own = SignedOrder(signs_, in_pairs_, fixed ? dim : 0);
  if (signs_ && !in_pairs_) return UploadAll(backend, own, matrix_.Row(0));
  const float* basis = fixed ? own.data() : &bases[head * dim * dim];
  std::vector<float> inverse(dim * dim);
  for (int64_t i = 0; i < dim * dim; ++i) inverse[i % dim * dim + i / dim] = basis[i];
  backend.Upload(basis, matrix_.bytes(), matrix_.data);
  UploadAll(backend, inverse, inverse_.Row(0));
}

void HeadBasis::Enter(Backend& backend, const Matrix& x) const {
  Multiply(backend, matrix_, x);
  Hadamard(backend, x);
}

void HeadBasis::Leave(Backend& backend, const Matrix& x) const {
  Hadamard(backend, x);
  Multiply(backend, inverse_, x);
}

void HeadBasis::Hadamard(Backend& backend, const Matrix& x) const {
  if (hadamard_width_ == 0) return;
  const int64_t blocks = x.rows * x.cols / hadamard_width_;
  backend.Hadamard({x.data, x.type, blocks, hadamard_width_, hadamard_width_});
}

void HeadBasis::Multiply(Backend& backend, const Matrix& matrix, const Matrix& x) const {
  if (matrix.rows == 0) return;
  const Matrix product = product_.Rows(0, x.rows);
  backend.MatMul(x, matrix, false, product);
  ConvertInto(backend, product, x);
}

}  // namespace kvlab
