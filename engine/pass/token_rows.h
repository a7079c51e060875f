#pragma once

#include "engine/backend/owned_matrix.h"

namespace kvlab {

// One row for each token of a span, on the device or spilled to the host.
class TokenRows {
 public:
  TokenRows(Backend& backend, int64_t tokens, int64_t cols, Place place)
      : backend_(&backend), place_(place), rows_(backend, tokens, cols, place) {}

  // Returns device rows to write for `tokens`: the rows themselves, or `spare` if they are spilled.
  Matrix Open(const TokenRange& tokens, const Matrix& spare) const {
    return place_ == Place::kDevice ? Part(tokens) : spare.Rows(0, tokens.size());
  }

  // Like Open(), but the rows hold their present contents.
  Matrix Read(const TokenRange& tokens, const Matrix& spare) const {
    const Matrix rows = Open(tokens, spare);
    if (place_ == Place::kHost) backend_->Copy(Part(tokens).data, rows.bytes(), rows.data);
    return rows;
  }

  // Keeps what was written to the `rows` that Open() or Read() gave.
  void Commit(const TokenRange& tokens, const Matrix& rows) {
    if (place_ == Place::kHost) backend_->Copy(rows.data, rows.bytes(), Part(tokens).data);
  }

  void CopyFrom(const TokenRows& other, const TokenRange& tokens, int64_t first_row) {
    const Matrix from = other.Part(tokens);
    backend_->Copy(from.data, from.bytes(), rows_.view().Rows(first_row, from.rows).data);
  }

 private:
  Matrix Part(const TokenRange& tokens) const {
    return rows_.view().Rows(tokens.begin, tokens.size());
  }

  Backend* backend_;
  Place place_;
  OwnedMatrix rows_;
};

}  // namespace kvlab
