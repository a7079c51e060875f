#pragma once

#include <array>
#include <string>
#include <vector>

#include "client/search/pricing.h"

namespace kvlab {

// A search chooses one quantizer for each layer's keys and one for its values. Part is the same
// distinction as Side, but can index an array.
enum Part { kKeysPart, kValuesPart };
inline constexpr std::array kParts{kKeysPart, kValuesPart};

inline Side SideOf(Part part) { return part == kKeysPart ? Side::kKeys : Side::kValues; }

struct Choice {
  Part part = kKeysPart;
  Quantizer quantizer;

  // Returns an arm that uses this quantizer in every layer, and compresses nothing else.
  Arm AsArm() const;
  // Returns the same choice at another number of bits.
  Choice At(double bits) const;
  // Returns this choice with its bits set to 0, so that choices that differ only in bits are equal.
  Choice Format() const { return At(0); }
  bool operator==(const Choice&) const = default;
};

// Says which quantizer each layer uses. [layer][part] is an index in the Catalog, or 0 for none.
using Assignment = std::vector<std::array<int, kParts.size()>>;

// The squared error that a quantizer causes in the output of attention, as [condition][layer].
// Condition 0 is plain text, and each further condition is a recall test at one depth.
using Errors = std::vector<std::vector<double>>;

// A numbered list of the quantizers that a search may choose, with their bits and errors in each
// layer. Number 0 means no quantization. `layer` arguments count only the layers that have a cache.
class Catalog {
 public:
  explicit Catalog(Pricing pricing);

  // Adds the choice if it is new, and returns its number. If `errors` is empty, the errors are
  // estimated from the choice's bits. For a Python quantizer, `stated_bits` must give the bits per
  // value that its script reports in each layer.
  int Add(const Choice& choice, Errors errors = {}, std::vector<double> stated_bits = {});

  // `surveyed` lists entries that are one quantizer at a few rates (bits per value), in ascending
  // order. This adds that quantizer at each of `rates`, with errors interpolated from those
  // entries.
  void AddRates(const std::vector<int>& surveyed, const std::vector<double>& rates);

  int Find(const Choice& choice) const;  // Returns its number, or 0 if it is unknown.
  const Choice& operator[](int number) const { return entries_[number].choice; }
  // Returns the catalog number of every quantizer for `part` (keys or values). The list starts with
  // 0, which stands for no quantization.
  std::vector<int> NumbersOf(Part part) const;
  const Pricing& pricing() const { return pricing_; }
  const CacheShapes& caches() const { return pricing_.caches(); }
  int layers() const { return static_cast<int>(caches().size()); }

  double ErrorOf(int number, size_t condition, int layer) const;

  // Returns what a layer's keys or values add to an arm's bits per value, with quantizer `number`.
  double ShareOfBits(int layer, Part side, int number) const;
  double BitsOf(const Assignment& assignment) const;
  // Returns the highest bits per value that this assignment is expected to take on any test sample.
  double MeasuredBitsOf(const Assignment& assignment) const;

  // Returns the arm for `assignment`. Its defaults for keys and for values are the quantizers that
  // the most layers use, and the layers that differ get overrides.
  Arm ArmOf(const Assignment& assignment, const std::string& name) const;

 private:
  struct Entry {
    Choice choice;
    Errors errors;
    std::vector<double> bits;  // The bits per value in each layer.
  };

  Pricing pricing_;
  std::vector<Entry> entries_;
};

}  // namespace kvlab
