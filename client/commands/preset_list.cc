#include "client/commands/preset_list.h"

#include "client/commands/live_view.h"
#include "client/output/phrases.h"
#include "common/experiment/quantizer_checks.h"
#include "common/quantizer/holding.h"
#include "common/reader/presets.h"
#include "common/reader/quantizer_reader.h"

namespace kvlab {
namespace {

constexpr int64_t kLargestHead = 4096;

// Throws an ExperimentFault if the preset does not fit the head.
double BitsOf(const Preset& preset, Side side, const Options& options) {
  const Quantizer quantizer = ReadPreset(preset, side);
  const auto head_dim = static_cast<int>(options.head_dim);
  CheckQuantizerFitsHead({"", preset.name}, quantizer, head_dim);
  return ExpectedHolding(quantizer, head_dim, {1, options.cached_tokens}).ReadingBits();
}

}  // namespace

std::string ListPresets(const Options& options) {
  CheckScope().InRange("--head-dim", options.head_dim, 1, kLargestHead);
  CheckScope().InRange("--tokens", options.cached_tokens, 1, kMaxSpanTokens);
  const bool for_people = options.format == Format::kTable || options.format == Format::kMarkdown;
  const auto cell = [&](double bits) { return for_people ? Cell(Rounded{BitsText(bits)}) : bits; };
  TextTable table{{"name", "key_bits", "value_bits", "bits", "description"}};
  if (for_people) table.header = {"name", "key bits", "value bits", "bits", "description"};
  for (const Preset& preset : Presets()) {
    try {
      const double keys = BitsOf(preset, Side::kKeys, options);
      const double values = BitsOf(preset, Side::kValues, options);
      table.rows.push_back(
          {preset.name, cell(keys), cell(values), cell((keys + values) / 2), preset.description});
    } catch (const ExperimentFault& fault) {
      Say(fault.what());
      table.rows.push_back({preset.name, Cell(), Cell(), Cell(), preset.description});
    }
  }
  return Render(table, options.format);
}

}  // namespace kvlab
