#include "client/search/catalog.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace kvlab {
namespace {

// Sets the quantizer of the keys or the values in `settings`, which is an arm or a LayerRule.
template <typename Settings>
void SetPart(Settings& settings, Part part, const Choice& choice) {
  if (part == kKeysPart) settings.keys = choice.quantizer;
  if (part == kValuesPart) settings.values = choice.quantizer;
}

}  // namespace

Arm Choice::AsArm() const {
  Arm arm;
  SetPart(arm, part, *this);
  return arm;
}

Choice Choice::At(double bits) const {
  Choice other = *this;
  other.quantizer.codec.set_rate(bits);
  return other;
}

Catalog::Catalog(Pricing pricing) : pricing_(std::move(pricing)) {
  entries_.push_back({.bits = std::vector<double>(layers(), kUnquantizedBits)});
}

int Catalog::Add(const Choice& choice, Errors errors, std::vector<double> stated_bits) {
  if (const int known = Find(choice); known != 0) {
    if (!errors.empty()) entries_[known].errors = std::move(errors);
    return known;
  }
  Entry entry{choice, std::move(errors), std::move(stated_bits)};
  const Side side = SideOf(choice.part);
  std::map<std::pair<int, int64_t>, double> bits_by_shape;
  for (auto layer = static_cast<int>(entry.bits.size()); layer < layers(); ++layer) {
    const CacheShape& cache = caches()[layer];
    const auto [place, is_new] = bits_by_shape.try_emplace({cache.dim(side), cache.window});
    if (is_new) place->second = pricing_.BitsOf(choice.quantizer, layer, side);
    entry.bits.push_back(place->second);
  }
  entries_.push_back(std::move(entry));
  return static_cast<int>(entries_.size()) - 1;
}

void Catalog::AddRates(const std::vector<int>& surveyed, const std::vector<double>& rates) {
  // Outside the range of bits in `surveyed`, each extra bit is assumed to scale the error by this.
  constexpr double kErrorPerBit = 0.3;
  const auto rate_of = [&](int number) { return (*this)[number].quantizer.codec.rate(); };
  for (const double rate : rates) {
    const auto next = std::ranges::lower_bound(surveyed, rate, {}, rate_of);
    const int above = next == surveyed.end() ? surveyed.back() : *next;
    const int below = next == surveyed.begin() ? above : *(next - 1);
    const double distance = rate - rate_of(below);
    Errors errors = entries_[below].errors;
    for (size_t condition = 0; condition < errors.size(); ++condition) {
      for (int layer = 0; layer < layers(); ++layer) {
        double& error = errors[condition][layer];
        if (above == below || error <= 0) {
          error *= std::pow(kErrorPerBit, distance);
        } else {
          error *= std::pow(ErrorOf(above, condition, layer) / error,
                            distance / (rate_of(above) - rate_of(below)));
        }
      }
    }
    Add((*this)[below].At(rate), std::move(errors));
  }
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
  const int dim = caches()[layer].dim(SideOf(entry.choice.part));
  return std::pow(4, -CodecBits(entry.choice.quantizer.codec, dim));
}

double Catalog::ShareOfBits(int layer, Part side, int number) const {
  const Entry& entry = entries_[number];
  return pricing_.ShareOf(entry.bits[layer], layer, SideOf(side)) +
         pricing_.ShareOfTables(entry.choice.quantizer, layer, SideOf(side));
}

double Catalog::BitsOf(const Assignment& assignment) const {
  double bits = 0;
  for (int layer = 0; layer < layers(); ++layer) {
    for (const Part side : kParts) bits += ShareOfBits(layer, side, assignment[layer][side]);
  }
  return bits;
}

double Catalog::MeasuredBitsOf(const Assignment& assignment) const {
  double most = 0;
  const Dimensions& dimensions = pricing_.dimensions();
  for (const int64_t length : {dimensions.shortest_length, dimensions.longest_length}) {
    double bits = 0;
    for (int layer = 0; layer < layers(); ++layer) {
      for (const Part side : kParts) {
        const double own = entries_[assignment[layer][side]].bits[layer];
        bits += pricing_.MeasuredShareOf(own, layer, SideOf(side), length);
      }
    }
    most = std::max(most, bits);
  }
  return most;
}

Arm Catalog::ArmOf(const Assignment& assignment, const std::string& name) const {
  Arm arm{name};
  for (const Part part : kParts) {
    std::map<int, std::vector<int>> layers_of;
    for (int layer = 0; layer < layers(); ++layer)
      layers_of[assignment[layer][part]].push_back(caches()[layer].layer);
    const int own = std::ranges::max_element(layers_of, {}, [](const auto& use) {
                      return use.second.size();
                    })->first;
    if (own != 0) SetPart(arm, part, (*this)[own]);
    for (const auto& [number, at] : layers_of) {
      if (number != own) SetPart(arm.layers.emplace_back(LayerRule{at}), part, (*this)[number]);
    }
  }
  return arm;
}

}  // namespace kvlab
