#pragma once

#include "engine/backend/owned_matrix.h"

namespace kvlab {

// A matrix with one row for each token, stored on the device or, to save memory, on the host.
class TokenRows {
 public:
  TokenRows(Backend& backend, int64_t tokens, int64_t cols, Place place)
      : backend_(&backend), place_(place), rows_(backend, tokens, cols, place) {}

  // Returns device memory in which to write the rows of `tokens`. If the matrix is on the host,
  // this is a part of the device buffer `spare`. Call Commit() after writing.
  Matrix Open(const TokenRange& tokens, const Matrix& spare) const {
    return place_ == Place::kDevice ? Part(tokens) : spare.Rows(0, tokens.size());
  }

  // Like Open(), but the returned memory is filled with the rows' current contents.
  Matrix Read(const TokenRange& tokens, const Matrix& spare) const {
    const Matrix rows = Open(tokens, spare);
    if (place_ == Place::kHost) backend_->Copy(Part(tokens).data, rows.bytes(), rows.data);
    return rows;
  }

  // Saves changes to `rows`, a result of Open() or Read(), by copying them to the host if needed.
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
