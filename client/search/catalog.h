#pragma once

#include <array>
#include <string>
#include <vector>

#include "client/search/pricing.h"

namespace kvlab {

// The two things that a search chooses in each layer. Unlike Side, a Part can index an array.
enum Part { kKeysPart, kValuesPart };
inline constexpr std::array kParts{kKeysPart, kValuesPart};

inline Side SideOf(Part part) { return part == kKeysPart ? Side::kKeys : Side::kValues; }

struct Choice {
  Part part = kKeysPart;
  Quantizer quantizer;

  // Returns an arm that uses this quantizer in every layer, and compresses nothing else.
  Arm AsArm() const;
  bool operator==(const Choice&) const = default;
};

// The catalog number of the choice for each layer and part. Number 0 leaves a part unquantized.
using Assignment = std::vector<std::array<int, kParts.size()>>;

// The squared errors that a quantizer causes, by test (plain text or a recall depth), then layer.
using Errors = std::vector<std::vector<double>>;

// The choices that a search knows, with their bits and errors in each layer. Layers are counted
// among those that have a cache.
class Catalog {
 public:
  explicit Catalog(Pricing pricing);

  // Returns the choice's number, which stays the same if it is added again. Until `errors` are
  // given, they are guessed from the bits. A script needs its `stated_bits` in each layer.
  int Add(const Choice& choice, Errors errors = {}, std::vector<double> stated_bits = {});

  int Find(const Choice& choice) const;  // Returns its number, or 0 if it is unknown.
  const Choice& operator[](int number) const { return entries_[number].choice; }
  std::vector<int> NumbersOf(Part part) const;  // Returns the choices for `part`, including 0.
  const Pricing& pricing() const { return pricing_; }
  const CacheShapes& caches() const { return pricing_.caches(); }
  int layers() const { return static_cast<int>(caches().size()); }

  double ErrorOf(int number, size_t condition, int layer) const;

  // Returns the bits per value that choice `number` on one side of a layer adds to an arm's total.
  double ShareOfBits(int layer, Part side, int number) const;
  double BitsOf(const Assignment& assignment) const;
  // Returns the most bits per value that the assignment's cache should hold on any sample.
  double MeasuredBitsOf(const Assignment& assignment) const;

  // Returns the assignment as an arm: the commonest choices, and layer rules for the others.
  Arm ArmOf(const Assignment& assignment, const std::string& name) const;

 private:
  struct Entry {
    Choice choice;
    Errors errors;
    std::vector<double> bits;  // Per value, in each layer.
  };

  Pricing pricing_;
  std::vector<Entry> entries_;
};

}  // namespace kvlab
