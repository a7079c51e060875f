#pragma once

#include <array>
#include <string>
#include <vector>

#include "common/experiment/arm_bits.h"

namespace kvlab {

// What a search chooses in each layer.
enum Part { kKeysPart, kValuesPart, kEvictionPart };
inline constexpr std::array kParts{kKeysPart, kValuesPart, kEvictionPart};
inline constexpr std::array kSideParts{kKeysPart, kValuesPart};

inline Side SideOf(Part part) { return part == kKeysPart ? Side::kKeys : Side::kValues; }

struct Choice {
  Part part = kKeysPart;
  Quantizer quantizer;  // Of the keys or the values.
  Eviction eviction;    // Or else.

  // An arm that makes this choice in every layer, and no other.
  Arm Alone(const std::string& name) const;
  bool operator==(const Choice&) const = default;
};

// [cached layer][part]: a choice's number in the catalog. Number 0 leaves any part exact.
using Assignment = std::vector<std::array<int, kParts.size()>>;

// [condition][cached layer]: squared errors, as a survey finds them.
using Errors = std::vector<std::vector<double>>;

// The choices that a search knows, with their bits and errors in each layer. Layers are counted
// among those that have a cache.
class Catalog {
 public:
  // Bits are counted on `span`.
  Catalog(CacheShapes caches, const SpanSize& span);

  // A choice that is known already keeps its number. A script needs `stated_bits`, for each layer.
  // Until `errors` are given, they are guessed from the bits.
  int Add(const Choice& choice, Errors errors = {}, std::vector<double> stated_bits = {});

  int Find(const Choice& choice) const;  // 0 if it is unknown.
  const Choice& operator[](int number) const { return entries_[number].choice; }
  std::vector<int> NumbersOf(Part part) const;  // With 0.
  const CacheShapes& caches() const { return caches_; }
  int layers() const { return static_cast<int>(caches_.size()); }
  const SpanSize& span() const { return span_; }

  double ErrorOf(int number, size_t condition, int layer) const;

  // What one side of a layer adds to an arm's bits. Under eviction it is never too low: the dropped
  // tokens are taken to be the cheapest.
  double ShareOfBits(int layer, Part side, int number, int eviction) const;
  double BitsOf(const Assignment& assignment) const;

  // Each part's commonest choice is the arm's own, and the others are layer rules.
  Arm ArmOf(const Assignment& assignment, const std::string& name) const;

 private:
  // Each list has an entry for each layer.
  struct Entry {
    Choice choice;
    Errors errors;
    std::vector<double> bits;      // A quantizer's, per value, with nothing dropped.
    std::vector<double> low_bits;  // Those of its cheapest tokens; 0 if they are unknown.
    std::vector<SpanSize> held;    // Under an eviction.
  };

  CacheShapes caches_;
  SpanSize span_;
  std::array<std::vector<double>, 2> weights_;  // [side][layer]; together they are 1.
  std::vector<Entry> entries_;
};

}  // namespace kvlab
