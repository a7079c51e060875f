#include "engine/cache/transform_coder.h"

#include <numeric>

namespace kvlab {

TransformCoder::TransformCoder(Arena& arena, const Codec& codec, int64_t rows, int dim)
    : codec_(codec),
      columns_(arena.Take<PackedColumn>(dim)),
      scales_(arena.Take<float>(256)),
      frequencies_(arena.Take<float>(dim)),
      forth_(arena.TakeMatrix(Type::kF32, dim, dim)),
      back_(arena.TakeMatrix(Type::kF32, dim, dim)),
      means_(arena.TakeMatrix(Type::kF32, codec.means, dim)),
      choosers_(arena.TakeMatrix(Type::kF32, codec.means, dim)),
      offsets_(arena.Take<float>(codec.means)),
      vectors_(arena.TakeMatrix(Type::kF32, rows, dim)),
      coordinates_(arena.TakeMatrix(Type::kF32, rows, dim)),
      closeness_(arena.TakeMatrix(Type::kF32, rows, codec.means)),
      chosen_(arena.Take<int32_t>(rows)),
      unused_(arena.Take<float>(rows)),
      scratch_(arena.Take<uint8_t>(rows * dim)),
      bytes_(arena.Take<uint8_t>(rows * (dim + 1))) {}

void TransformCoder::BeginHead(Backend& backend, const FittedCodec& fitted, int head) {
  const auto dim = static_cast<int>(forth_.rows);
  if (head == 0) {
    codes_ = PlanHeadCodes(codec_, fitted, dim);
    std::vector<float> frequencies = fitted.rope_frequencies;
    pairs_ = static_cast<int>(frequencies.size());
    for (const float frequency : fitted.rope_frequencies) frequencies.push_back(-frequency);
    if (pairs_ > 0) UploadAll(backend, frequencies, frequencies_);
  }
  const HeadCode& code = codes_.at(head);
  format_ = code.layout.format;
  format_.columns = columns_;
  format_.scales = scales_;
  if (format_.coded > 0) UploadAll(backend, code.layout.columns, columns_);
  UploadAll(backend, code.layout.scales, scales_);
  UploadAll(backend, code.forth, forth_.Row(0));
  UploadAll(backend, code.back, back_.Row(0));
  if (codec_.means == 0) return;
  const float* means = &fitted.means[head * means_.rows * dim];
  const float* choosers = &fitted.choosers[head * means_.rows * dim];
  backend.Upload(means, means_.bytes(), means_.data);
  backend.Upload(choosers, choosers_.bytes(), choosers_.data);
  std::vector<float> offsets;
  for (int i = 0; i < codec_.means; ++i, means += dim, choosers += dim)
    offsets.push_back(std::inner_product(means, means + dim, choosers, 0.0F) / -2);
  UploadAll(backend, offsets, offsets_);
}

double TransformCoder::Bits() const {
  double bits = 0;
  for (const HeadCode& code : codes_) bits += 8 * code.layout.format.row_bytes;
  return bits / static_cast<double>(std::ssize(codes_) * forth_.rows);
}

// Finds the fitted mean m nearest to each row x, by the distance (x - m)'H(x - m). That is the one
// with the largest x'Hm - m'Hm / 2. `choosers_` holds each Hm, and `offsets_` the second term.
void TransformCoder::ChooseMeans(Backend& backend, const Matrix& x, int64_t position) const {
  if (codec_.means <= 1) return backend.Zero(chosen_, x.rows * int64_t{sizeof(int32_t)});
  const Matrix unrotated = ConvertInto(backend, x, vectors_);
  if (pairs_ > 0) backend.Rope(frequencies_ + pairs_, pairs_, position, AsHeads(unrotated));
  const Matrix closeness = closeness_.Rows(0, x.rows);
  backend.MatMul(unrotated, choosers_, false, closeness);
  backend.AddBias(offsets_, closeness);
  backend.Route(closeness, 1, /*over_chosen=*/true, chosen_, unused_);
}

void TransformCoder::WriteMeans(Backend& backend, int64_t position, const Matrix& out) const {
  backend.GatherRows(means_, chosen_, out);
  if (pairs_ > 0) backend.Rope(frequencies_, pairs_, position, AsHeads(out));
}

void TransformCoder::Encode(Backend& backend, const Matrix& x, int64_t position,
                            uint8_t* bytes) const {
  ChooseMeans(backend, x, position);
  Matrix rest = x;
  if (codec_.means > 0) {
    rest = vectors_.Rows(0, x.rows);
    WriteMeans(backend, position, rest);
    backend.Convert(AsHeads(rest), -1, AsHeads(rest));
    backend.AddRows(x, nullptr, nullptr, rest);
  }
  const Matrix coordinates = coordinates_.Rows(0, x.rows);
  backend.MatMul(rest, forth_, false, coordinates);
  backend.PackRows({format_, position, bytes, chosen_, scratch_}, coordinates);
}

void TransformCoder::Decode(Backend& backend, uint8_t* bytes, int64_t position,
                            const Matrix& x) const {
  const Matrix coordinates = coordinates_.Rows(0, x.rows);
  backend.UnpackRows({format_, position, bytes, chosen_, scratch_}, coordinates);
  if (codec_.means > 0) WriteMeans(backend, position, x);
  backend.MatMul(coordinates, back_, /*accumulate=*/codec_.means > 0, x);
}

}  // namespace kvlab
