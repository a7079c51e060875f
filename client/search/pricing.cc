#include "client/search/pricing.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/experiment/layers.h"

namespace kvlab {
namespace {

int64_t WidestWindow(const CacheShapes& caches) {
  return std::ranges::max(caches, {}, &CacheShape::window).window;
}

bool MixesWindows(const CacheShapes& caches) {
  return std::ranges::count(caches, WidestWindow(caches), &CacheShape::window) < std::ssize(caches);
}

}  // namespace

Pricing::Pricing(Dimensions dimensions, std::optional<int64_t> at, const Target* target,
                 double usual_bits, bool counts_tables)
    : dimensions_(std::move(dimensions)),
      at_given_(at.has_value()),
      tokens_(at.value_or(dimensions_.longest_length)),
      target_(target),
      usual_bits_(usual_bits),
      counts_tables_(counts_tables),
      values_(StoredValues(caches(), tokens_)) {
  // At the length where the budget applies, sliding-window layers hold only their window, so extra
  // bits for them are cheap. On a context that fits in the window they attend to every token, so
  // the search would overestimate how much those bits reduce KL.
  const int64_t window = WidestWindow(caches());
  if (MixesWindows(caches()) && tokens_ > std::max(window, dimensions_.longest_length) &&
      dimensions_.shortest_context <= window) {
    Refuse(
        "at {} tokens some of this model's layers hold only their window of {}, but a context of "
        "{} fits inside that window; measure on a longer one, such as --context {}",
        tokens_, window, dimensions_.shortest_context, 2 * window);
  }
}

double Pricing::BitsOf(const Quantizer& quantizer, int layer, Side side) const {
  const CacheShape& cache = caches()[layer];
  const int64_t shortest = dimensions_.shortest_length;
  // Recent tokens stay at high precision until a whole block of them can be quantized, so the bits
  // per value peak just before each block is quantized. `fullest` is the first length with such a
  // peak that is at least `shortest`, or the longest sample's length if that is smaller.
  const Window window{quantizer.keep.recent, quantizer.keep.block};
  const int64_t fullest =
      std::min(window.Leaves(window.First(shortest - 1)), dimensions_.longest_length);
  double bits = 0;
  for (const int64_t length : {shortest, fullest, tokens_}) {
    const SpanSize span{length, length, cache.window};
    bits = std::max(bits, ExpectedHolding(quantizer, cache.dim(side), span).ReadingBits());
  }
  return bits;
}

int64_t Pricing::StoredTokens(const CacheShape& cache) const {
  // A budget in bytes must also hold the room that an engine allocates beyond the last token.
  const int64_t step = target_ != nullptr && counts_tables_ ? target_->context_step : 1;
  const int64_t room = (tokens_ + step - 1) / step * step;
  if (cache.window == 0) return room;
  return std::min(room, target_ == nullptr
                            ? cache.window
                            : target_->window_tokens(cache.window, dimensions_.family));
}

double Pricing::WeightOf(int layer, Side side) const {
  const CacheShape& cache = caches()[layer];
  return static_cast<double>(cache.values(side) * StoredTokens(cache)) / values_;
}

double Pricing::MeasuredShareOf(double bits, int layer, Side side, int64_t length) const {
  return bits * StoredValues(caches()[layer], side, length) / StoredValues(caches(), length);
}

// If `at` was not given, the price must cover both the shortest and the longest sample, and sliding
// windows can give a layer a different share of the cache at those two lengths. So `bits` is
// charged in two parts. The first, `usual_bits_`, is the same in every layer, so its total over the
// layers is the same at both lengths. The rest, `bits - usual_bits_`, is charged at whichever
// length makes it cost more.
double Pricing::ShareOf(double bits, int layer, Side side) const {
  const double weight = WeightOf(layer, side);
  const int64_t shortest = dimensions_.shortest_length;
  if (at_given_ || shortest == tokens_ || !MixesWindows(caches())) return weight * bits;
  const double more = bits - usual_bits_;
  return weight * usual_bits_ +
         std::max(weight * more, MeasuredShareOf(more, layer, side, shortest));
}

double Pricing::ShareOfTables(const Quantizer& quantizer, int layer, Side side) const {
  if (!counts_tables_) return 0;
  return 8 * static_cast<double>(TableBytes(quantizer, side, caches()[layer])) / values_;
}

std::optional<double> Pricing::PriceOf(const Arm& arm) const {
  double price = 0;
  for (int layer = 0; layer < std::ssize(caches()); ++layer) {
    for (const Side side : {Side::kKeys, Side::kValues}) {
      const Quantizer& quantizer = QuantizerAt(arm, side, caches()[layer].layer);
      if (quantizer.scripted() || !quantizer.keep.match_bits.empty()) return std::nullopt;
      price += ShareOf(BitsOf(quantizer, layer, side), layer, side) +
               ShareOfTables(quantizer, layer, side);
    }
  }
  return price;
}

double Pricing::GibPerBit() const { return values_ / 0x1p33; }

double Pricing::LargestLayerGib() const {
  double weight = 0;
  for (int layer = 0; layer < std::ssize(caches()); ++layer)
    weight = std::max(weight, WeightOf(layer, Side::kKeys) + WeightOf(layer, Side::kValues));
  return weight * kUnquantizedBits * GibPerBit();
}

bool Pricing::covers_samples() const {
  return !at_given_ || !MixesWindows(caches()) ||
         (tokens_ == dimensions_.shortest_length && tokens_ == dimensions_.longest_length);
}

std::string Pricing::Surplus() const {
  const CacheShape widest = std::ranges::max(caches(), {}, &CacheShape::window);
  if (target_ == nullptr || widest.window == 0 || StoredTokens(widest) <= widest.window) return "";
  return fmt::format(
      "{} holds {} tokens in each layer whose window is {}, and the bits count all of them",
      target_->name, StoredTokens(widest), widest.window);
}

}  // namespace kvlab
