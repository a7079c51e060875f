#pragma once

#include <vector>

#include "common/reader/parser.h"

// The parts of reading a file that adds to an earlier experiment.
namespace kvlab {

class Extension {
 public:
  // Both must outlive it. `top` is the new file's top level.
  Extension(const Experiment& base, const Fields& top);

  // The named quantizers of the earlier files, the latest first.
  const std::vector<const TomlValue*>& quantizers() const { return quantizers_; }

  // Refuses a model, text, spans, calibration, verdict or named quantizer that is not the base's.
  void CheckRepeats() const;

  // Adds to `draft`, which starts as the base, what is new in `added`, the file's own lists.
  // Refuses an entry that differs from the base's of that name.
  void Merge(const Experiment& added, Draft& draft) const;

 private:
  // Whether an earlier file has the new file's [[kind]] of that name, but for longer sweeps.
  bool WrittenBefore(const std::string& kind, const std::string& name) const;
  bool NamedBefore(const std::string& arm) const;
  void CheckNewCalibration(const Experiment& experiment) const;
  // `written` is the name of the [[arm]] that makes `arm`, one of `added`.
  void CheckArmsName(const Arm& arm, const std::string& written, const Experiment& added) const;
  void MergeArms(const Experiment& added, Draft& draft) const;
  void MergeBars(const Experiment& added, Draft& draft) const;
  void AddEarlierGroups(ArmGroups& groups) const;
  void CheckNamesArms(const std::string& kind, const std::string& entry, const Words& names,
                      const Draft& draft) const;
  [[noreturn]] void Conflict(const std::string& kind, const std::string& name) const;

  const Experiment& base_;
  const Fields& top_;
  std::vector<TomlValue> files_;  // Oldest first.
  std::vector<const TomlValue*> quantizers_;
};

}  // namespace kvlab
