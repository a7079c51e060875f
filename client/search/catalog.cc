#include "client/search/catalog.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/experiment/eviction.h"

namespace kvlab {
namespace {

// Of an arm or a layer rule.
template <typename Settings>
void SetPart(Settings& settings, Part part, const Choice& choice) {
  if (part == kKeysPart) settings.keys = choice.quantizer;
  if (part == kValuesPart) settings.values = choice.quantizer;
  if (part == kEvictionPart) settings.evict = choice.eviction;
}

double DroppedShare(const SpanSize& span) {
  return static_cast<double>(span.dropped.value_or(0)) / static_cast<double>(span.length);
}

}  // namespace

Arm Choice::Alone(const std::string& name) const {
  Arm arm{name};
  SetPart(arm, part, *this);
  return arm;
}

Catalog::Catalog(CacheShapes caches, const SpanSize& span)
    : caches_(std::move(caches)), span_(span) {
  for (const Part side : kSideParts) {
    double total = 0;
    for (const CacheShape& cache : caches_)
      total += weights_[side].emplace_back(cache.values(SideOf(side)) * cache.Held(span.length));
    for (double& weight : weights_[side]) weight /= 2 * total;
  }
  const std::vector<double> exact(caches_.size(), CodecBits({}, 1));
  entries_.push_back({.bits = exact, .low_bits = exact});
}

int Catalog::Add(const Choice& choice, Errors errors, std::vector<double> stated_bits) {
  if (const int known = Find(choice); known != 0) {
    if (!errors.empty()) entries_[known].errors = std::move(errors);
    return known;
  }
  Entry entry{choice, std::move(errors), std::move(stated_bits)};
  const Quantizer& quantizer = choice.quantizer;
  const Keep& keep = quantizer.keep;
  const bool stated = !entry.bits.empty();
  for (int layer = 0; layer < layers(); ++layer) {
    const CacheShape& cache = caches_[layer];
    if (choice.part == kEvictionPart) {
      entry.held.push_back(HeldSpan(span_, choice.eviction, caches_, cache));
    } else if (stated) {
      entry.low_bits.push_back(keep.active() ? 0 : entry.bits[layer]);
    } else {
      const int dim = cache.dim(SideOf(choice.part));
      // From early enough for a whole block to fill, however few tokens are scored.
      const int64_t from = std::min(span_.context, span_.length - keep.block);
      entry.bits.push_back(ExpectedBits(quantizer, dim, {from, span_.length, cache.window}));
      entry.low_bits.push_back(CodecBits(quantizer.codec, dim));
      if (keep.active())
        entry.low_bits.back() = std::min(entry.low_bits.back(), CodecBits(keep.high, dim));
    }
  }
  entries_.push_back(std::move(entry));
  return static_cast<int>(entries_.size()) - 1;
}

int Catalog::Find(const Choice& choice) const {
  const auto found = std::ranges::find(entries_, choice, &Entry::choice);
  return found == entries_.end() ? 0 : static_cast<int>(found - entries_.begin());
}

std::vector<int> Catalog::NumbersOf(Part part) const {
  std::vector<int> numbers{0};
  for (int number = 1; number < std::ssize(entries_); ++number) {
    if (entries_[number].choice.part == part) numbers.push_back(number);
  }
  return numbers;
}

double Catalog::ErrorOf(int number, size_t condition, int layer) const {
  const Entry& entry = entries_[number];
  if (number == 0) return 0;
  if (!entry.errors.empty()) return entry.errors[condition][layer];
  return entry.choice.part == kEvictionPart ? DroppedShare(entry.held[layer])
                                            : std::pow(4, -entry.low_bits[layer]);
}

double Catalog::ShareOfBits(int layer, Part side, int number, int eviction) const {
  const Entry& entry = entries_[number];
  double bits = entry.bits[layer];
  if (eviction != 0) {
    const SpanSize& held = entries_[eviction].held[layer];
    const int dim = caches_[layer].dim(SideOf(side));
    const double flags =
        static_cast<double>(held.context) / static_cast<double>(2 * dim * held.length);
    bits += flags + StrandedBits(entry.choice.quantizer.codec, held) -
            DroppedShare(held) * entry.low_bits[layer];
  }
  return weights_[side][layer] * bits;
}

double Catalog::BitsOf(const Assignment& assignment) const {
  double bits = 0;
  for (int layer = 0; layer < layers(); ++layer) {
    for (const Part side : kSideParts)
      bits += ShareOfBits(layer, side, assignment[layer][side], assignment[layer][kEvictionPart]);
  }
  return bits;
}

Arm Catalog::ArmOf(const Assignment& assignment, const std::string& name) const {
  Arm arm{name};
  for (const Part part : kParts) {
    std::map<int, std::vector<int>> layers_of;
    for (int layer = 0; layer < layers(); ++layer)
      layers_of[assignment[layer][part]].push_back(caches_[layer].layer);
    int own = std::ranges::max_element(layers_of, {}, [](const auto& use) {
                return use.second.size();
              })->first;
    if (part == kEvictionPart && layers_of.contains(0)) own = 0;  // No rule turns eviction off.
    if (own != 0) SetPart(arm, part, (*this)[own]);
    for (const auto& [number, at] : layers_of) {
      if (number != own) SetPart(arm.layers.emplace_back(LayerRule{at}), part, (*this)[number]);
    }
  }
  return arm;
}

}  // namespace kvlab
