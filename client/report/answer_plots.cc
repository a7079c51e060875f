#include "client/report/answer_plots.h"

#include <algorithm>
#include <map>

#include "client/output/phrases.h"

namespace kvlab {
namespace {

const ArmStatistics& Find(const std::vector<ArmStatistics>& statistics, const Condition& condition,
                          const std::string& arm) {
  return *std::ranges::find_if(statistics, [&](const ArmStatistics& other) {
    return other.arm == arm && other.condition == condition;
  });
}

void AddRow(const std::string& name, const std::array<DepthBin, kDepthBins>& bins,
            int DepthBin::*count, HeatMap& map) {
  map.rows.push_back(name);
  auto& row = map.values.emplace_back();
  for (const DepthBin& bin : bins) {
    row.push_back(bin.answers > 0 ? std::optional(bin.*count / static_cast<double>(bin.answers))
                                  : std::nullopt);
  }
}

}  // namespace

Drawing ExactFront(std::vector<PlotArm> arms, const std::vector<ArmStatistics>& statistics,
                   const Condition& condition, Captions captions) {
  std::optional<double> reference;
  for (PlotArm& arm : arms) {
    const ArmStatistics& own = Find(statistics, condition, arm.name);
    const auto [exact, interval] = own.exact.value();
    arm.kl = 1 - exact;
    arm.interval =
        interval ? std::optional(Interval{1 - interval->high, 1 - interval->low}) : std::nullopt;
    if (!arm.partial) reference = own.ref_exact.value().value;
  }
  if (reference)
    captions.notes.push_back("The unquantized cache gives " + PercentText(*reference, 1));
  return FrontPlot(arms, std::move(captions), Loss::kMissedAnswers);
}

std::vector<HeatMap> DepthMaps(const std::vector<PlotArm>& arms,
                               const std::vector<ArmStatistics>& statistics,
                               const Condition& condition) {
  std::map<int64_t, HeatMap> by_length;
  for (const PlotArm& arm : arms) {
    for (const auto& [length, bins] : Find(statistics, condition, arm.name).by_depth) {
      HeatMap& map = by_length[length];
      if (map.rows.empty())
        AddRow(MarkedName("(reference)", false, arm.partial), bins, &DepthBin::ref_exact, map);
      AddRow(MarkedName(arm.name, arm.looks_ahead, arm.partial), bins, &DepthBin::exact, map);
    }
  }
  std::vector<HeatMap> maps;
  for (auto& [length, map] : by_length) {
    map.description =
        fmt::format("Share of exact answers by where the context states them, at {}{} tokens",
                    condition.context == 0 ? "up to " : "", length);
    map.across = "Depth";
    map.logarithmic = false;
    for (int bin = 0; bin < kDepthBins; ++bin)
      map.columns.push_back(
          fmt::format("{}-{}%", 100 * bin / kDepthBins, 100 * (bin + 1) / kDepthBins));
    maps.push_back(std::move(map));
  }
  return maps;
}

}  // namespace kvlab
