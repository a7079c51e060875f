#include "common/experiment/attachments.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "common/base/hash.h"
#include "common/base/npy.h"
#include "common/experiment/layers.h"

namespace kvlab {
namespace {

constexpr size_t kMaxPathBytes = 4096;
constexpr size_t kMaxOptionsBytes = 65536;

bool IsTableName(std::string_view name) {
  for (const std::string_view copy : kTablePrefixes) {
    if (!name.starts_with(copy)) continue;
    const std::string_view own = name.substr(copy.size());
    return !own.empty() && !own.starts_with('.') && own.find('/') == std::string_view::npos &&
           Printable(own) == own;
  }
  return false;
}

CheckScope ScopeOf(std::string_view kind, const std::string& path) {
  CheckScope scope(std::string(kind), fmt::format("{} {}", kind, Quoted(path)));
  scope.Require(!path.empty() && path.size() <= kMaxPathBytes && Printable(path) == path, "name",
                "is not a printable path");
  return scope;
}

void CheckTableSet(const TableSet& set) {
  const CheckScope scope = ScopeOf("tables", set.name);
  scope.Require(!set.tables.empty(), "the folder", "has no table");
  std::set<std::pair<int, std::string_view>> seen;
  for (const Table& table : set.tables) {
    const std::string file = Quoted(fmt::format("layer{}/{}", table.layer, table.name));
    scope.Require(table.layer >= 0 && table.layer <= kMaxLayer && IsTableName(table.name), file,
                  "is not of the form layer<N>/<keys|values>/<low|high>/<name>");
    scope.Require(seen.emplace(table.layer, table.name).second, file, "is given twice");
    scope.Require(
        IsNpyFile(table.npy) && table.owner.empty() && table.shape.empty() && table.values.empty(),
        file, "is not a .npy file");
  }
  scope.Require(HashOfTables(set.tables) == set.sha256, "sha256", "is not that of its tables");
}

}  // namespace

std::string HashOfTables(const std::vector<Table>& tables) {
  std::string listing;
  for (const Table& table : tables) {
    listing += fmt::format("{} {} {}\n", Sha256(table.npy), table.layer, table.name);
  }
  return Sha256(listing);
}

void DropUnusedAttachments(Experiment& experiment) {
  std::set<std::string> used;
  for (const Codec* codec : CodecsOf(experiment)) used.insert({codec->script, codec->tables});
  for (const Probe& probe : experiment.probes) used.insert(probe.values.tables);
  const auto unused = [&](const auto& attachment) { return !used.contains(attachment.sha256); };
  std::erase_if(experiment.scripts, unused);
  std::erase_if(experiment.table_sets, unused);
}

void CheckAttachments(const Experiment& experiment) {
  for (const Script& script : experiment.scripts) {
    const CheckScope scope = ScopeOf("script", script.name);
    scope.Require(std::ssize(script.source) <= kMostScriptMib << 20, "source",
                  fmt::format("is larger than the limit of {} MiB", kMostScriptMib));
    scope.Require(Sha256(script.source) == script.sha256, "sha256", "is not that of its source");
  }
  int64_t bytes = 0;
  for (const TableSet& set : experiment.table_sets) {
    for (const Table& table : set.tables) bytes += std::ssize(table.npy);
    CheckScope().Require(bytes <= kMostTablesMib << 20, "tables",
                         fmt::format("are larger than the limit of {} MiB in all", kMostTablesMib));
    CheckTableSet(set);
  }
}

void CheckAttachmentsOf(const CheckScope& scope, const Codec& codec, const Experiment& experiment) {
  constexpr std::string_view kMissing = "is not among the files stored with the experiment";
  scope.Require(codec.tables.empty() ||
                    std::ranges::count(experiment.table_sets, codec.tables, &TableSet::sha256) > 0,
                "tables", kMissing);
  if (!codec.scripted()) return;
  scope.Require(std::ranges::count(experiment.scripts, codec.script, &Script::sha256) > 0, "script",
                kMissing);
  scope.Require(
      codec.options.size() <= kMaxOptionsBytes, "options",
      fmt::format("has {} bytes; allowed: at most {}", codec.options.size(), kMaxOptionsBytes));
  scope.Require(codec.options.starts_with('{') && nlohmann::json::accept(codec.options), "options",
                "is not a JSON object");
}

}  // namespace kvlab
