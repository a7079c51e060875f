#include "client/commands/command_helpers.h"
#include "client/commands/command_line.h"
#include "common/experiment/quantizer_checks.h"
#include "common/quantizer/holding.h"
#include "common/reader/built_in.h"
#include "common/reader/quantizer_reader.h"

namespace kvlab {

void QuantizersCommand(CommandLine& line) {
  constexpr int kLargestHead = 4096;
  int64_t head_dim = 128;
  int64_t tokens = 65536;
  line.Add("--head-dim", head_dim, "N", "Count bits for heads of this size (default: 128)");
  line.Add("--tokens", tokens, "N", "Count bits for a cache of this many tokens (default: 65536)");
  const Format& format = line.AddFormat();
  line.Parse();
  CheckScope().InRange("--head-dim", head_dim, 1, kLargestHead);
  CheckScope().InRange("--tokens", tokens, 1, kMaxSpanTokens);
  const auto bits_of = [&, dim = static_cast<int>(head_dim)](const Preset& preset, Side side) {
    const Quantizer quantizer = ReadPreset(preset, side);
    CheckQuantizerFitsHead({"", preset.name}, quantizer, dim);
    return ExpectedHolding(quantizer, dim, {1, tokens}).ReadingBits();
  };
  const bool for_people = IsForPeople(format);
  const auto cell = [&](double bits) { return for_people ? Cell(Rounded{BitsText(bits)}) : bits; };
  TextTable table{{"name", "key_bits", "value_bits", "bits", "description"}};
  if (for_people) table.header = {"name", "key bits", "value bits", "bits", "description"};
  for (const Preset& preset : Presets()) {
    try {
      const double keys = bits_of(preset, Side::kKeys);
      const double values = bits_of(preset, Side::kValues);
      table.rows.push_back(
          {preset.name, cell(keys), cell(values), cell((keys + values) / 2), preset.description});
    } catch (const ExperimentFault& fault) {
      Say(fault.what());  // The preset does not fit this head size.
      table.rows.push_back({preset.name, Cell(), Cell(), Cell(), preset.description});
    }
  }
  Print(Render(table, format));
}

}  // namespace kvlab
