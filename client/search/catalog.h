#pragma once

#include <array>
#include <string>
#include <vector>

#include "client/search/pricing.h"

namespace kvlab {

// What a search chooses in each layer.
enum Part { kKeysPart, kValuesPart };
inline constexpr std::array kParts{kKeysPart, kValuesPart};

inline Side SideOf(Part part) { return part == kKeysPart ? Side::kKeys : Side::kValues; }

struct Choice {
  Part part = kKeysPart;
  Quantizer quantizer;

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
  explicit Catalog(Pricing pricing);

  // A choice that is known already keeps its number. A script needs `stated_bits`, for each layer.
  // Until `errors` are given, they are guessed from the bits.
  int Add(const Choice& choice, Errors errors = {}, std::vector<double> stated_bits = {});

  int Find(const Choice& choice) const;  // 0 if it is unknown.
  const Choice& operator[](int number) const { return entries_[number].choice; }
  std::vector<int> NumbersOf(Part part) const;  // With 0.
  const Pricing& pricing() const { return pricing_; }
  const CacheShapes& caches() const { return pricing_.caches(); }
  int layers() const { return static_cast<int>(caches().size()); }

  double ErrorOf(int number, size_t condition, int layer) const;

  // What one side of a layer adds to an arm's price.
  double ShareOfBits(int layer, Part side, int number) const;
  double BitsOf(const Assignment& assignment) const;
  // The most reading bits that it should have on any sample.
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
