#pragma once

#include <string>
#include <vector>

#include "engine/backend/check/trial.h"

namespace kvlab {

// How far a backend is from the reference backend.
struct Disagreement {
  std::string operation;
  std::string variant;
  // The largest difference, as a share of the largest magnitude in its row. Infinite where only
  // one of the two gave a finite number.
  double error = 0;
  double bound = 0;

  bool passes() const { return error <= bound; }
};

std::vector<OperationCase> AllOperationCases();

Disagreement CheckCase(Backend& backend, const OperationCase& operation_case);

// The worst of the cases that select `kernel`, under its name. One that throws ends the check, with
// an infinite error and the message in its variant.
Disagreement CheckKernel(Backend& backend, FastKernel kernel);

// The worst case of each operation, but for the cases that only CheckKernel() needs.
std::vector<Disagreement> CheckOperations(Backend& backend);

}  // namespace kvlab
