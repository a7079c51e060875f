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

  // An arm that makes this choice in every layer, and no other.
  Arm AsArm() const;
  bool operator==(const Choice&) const = default;
};

// The catalog number of the choice for each layer and part. Number 0 leaves a part unquantized.
using Assignment = std::vector<std::array<int, kParts.size()>>;

// The squared errors that a survey measured, by condition and then by layer.
using Errors = std::vector<std::vector<double>>;

// The choices that a search knows, with their bits and errors in each layer. Layers are counted
// among those that have a cache.
class Catalog {
 public:
  explicit Catalog(Pricing pricing);

  // Returns the choice's number, which stays the same if it is added again. Until `errors` are
  // given, they are guessed from the bits. A script needs its `stated_bits` in each layer.
  int Add(const Choice& choice, Errors errors = {}, std::vector<double> stated_bits = {});

  int Find(const Choice& choice) const;  // 0 if it is unknown.
  const Choice& operator[](int number) const { return entries_[number].choice; }
  std::vector<int> NumbersOf(Part part) const;  // They include 0.
  const Pricing& pricing() const { return pricing_; }
  const CacheShapes& caches() const { return pricing_.caches(); }
  int layers() const { return static_cast<int>(caches().size()); }

  double ErrorOf(int number, size_t condition, int layer) const;

  // What one side of a layer adds to an arm's price.
  double ShareOfBits(int layer, Part side, int number) const;
  double BitsOf(const Assignment& assignment) const;
  // The most reading bits that the assignment should take on any sample.
  double MeasuredBitsOf(const Assignment& assignment) const;

  // Each part's commonest choice is the arm's own, and the others are layer rules.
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
