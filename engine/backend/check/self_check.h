#pragma once

#include <string>
#include <vector>

#include "engine/backend/check/trial.h"

namespace kvlab {

// How far a backend is from the reference backend.
struct Disagreement {
  std::string operation;
  std::string variant;
  // The largest difference, relative to the largest magnitude in its row. It is infinite if only
  // one of the two backends gave a finite number.
  double error = 0;
  double bound = 0;

  bool passes() const { return error <= bound; }
};

std::vector<OperationCase> AllOperationCases();

Disagreement CheckCase(Backend& backend, const OperationCase& operation_case);

// Returns the worst of the cases that run `kernel`, under the kernel's name. A case that throws
// ends the check, and is returned with an infinite error and with the message in its variant.
Disagreement CheckKernel(Backend& backend, FastKernel kernel);

// Returns the worst case of each operation. It skips the cases marked `for_kernel_only`.
std::vector<Disagreement> CheckOperations(Backend& backend);

}  // namespace kvlab
