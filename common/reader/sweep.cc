#include "common/reader/sweep.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "common/base/error.h"
#include "common/base/spelling.h"
#include "common/experiment/layers.h"

namespace kvlab {
namespace {

using Type = TomlValue::Type;

constexpr size_t kMostWordBytes = 32;

std::string ShellSafe(std::string text) {
  const auto unsafe = [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; };
  std::ranges::replace_if(text, unsafe, '_');
  return text;
}

// Returns how a value is spelt in an arm's name, like the "2" in "v-bits2", or "" if it is too long
// or is a table or a list.
std::string Word(const TomlValue& item) {
  if (item.type == Type::kInteger) return item.text;
  if (item.type == Type::kReal) return ShellSafe(fmt::format("{}", item.number));
  const bool spelt = item.type != Type::kTable && item.type != Type::kList;
  return spelt && item.text.size() <= kMostWordBytes ? "-" + ShellSafe(item.text) : "";
}

// Returns each item's text for an arm's name, or numbers from 1 if a text is missing or repeated.
std::vector<std::string> WordsOf(const TomlValue& list) {
  std::vector<std::string> words(list.children.size());
  std::ranges::transform(list.children, words.begin(), Word);
  const std::set<std::string> distinct(words.begin(), words.end());
  if (distinct.size() == words.size() && !distinct.contains("")) return words;
  for (size_t i = 0; i < words.size(); ++i) words[i] = std::to_string(i + 1);
  return words;
}

// Returns the ways to label a setting in an arm's name, shortest first. For the path
// "arm/3/values/keep/as/bits", they are "bits", "values.bits" and "values.keep.as.bits".
std::vector<std::string> LabelsOf(const std::string& path) {
  std::string whole = path.substr(path.find('/', path.find('/') + 1) + 1);
  const std::string key = whole.substr(whole.rfind('/') + 1);
  const std::string sided = key == whole ? key : whole.substr(0, whole.find('/')) + "." + key;
  std::ranges::replace(whole, '/', '.');
  return {ShellSafe(key), ShellSafe(sided), ShellSafe(whole)};
}

}  // namespace

void Sweep::CheckList(const TomlValue& list) {
  if (!checked_.insert(&list).second) return;
  const std::vector<TomlValue>& items = list.children;
  if (items.empty() || items.size() > kMaxArms) {
    Refuse("{}: {} is a list of {} values; allowed: 1 to {}, one for each arm",
           PlaceOf(list, file_), Printable(list.key), items.size(), kMaxArms);
  }
  for (auto item = items.begin(); item != items.end(); ++item) {
    const auto same = [&](const TomlValue& other) { return SameValue(*item, other); };
    if (std::none_of(items.begin(), item, same)) continue;
    Refuse("{}: {} has {} twice{}", PlaceOf(*item, file_), Printable(list.key), item->Shown(),
           "; a list makes one arm for each value, and a script's own list is written [[1, 1]]");
  }
}

const TomlValue& Sweep::Choose(const TomlValue& value, const std::string& path) {
  if (value.type != Type::kList) return value;
  CheckList(value);
  if (value.children.size() == 1) return value.children.front();
  const auto met = std::ranges::find(picks_, &value, &Pick::list);
  if (met != picks_.end()) return value.children[met->index];
  const size_t index = picks_.size() < planned_.size() ? planned_[picks_.size()] : 0;
  picks_.push_back({&value, index, path});
  return value.children[index];
}

std::string Sweep::Describe() const {
  std::string text;
  for (const Pick& pick : picks_) {
    text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", Printable(pick.list->key),
                        pick.list->children[pick.index].Shown());
  }
  return text;
}

bool Sweep::Next() {
  while (!picks_.empty() && ++picks_.back().index == picks_.back().list->children.size()) {
    picks_.pop_back();
  }
  planned_.clear();
  for (const Pick& pick : picks_) planned_.push_back(pick.index);
  picks_.clear();
  return !planned_.empty();
}

std::vector<std::string> MemberNames(const std::string& name,
                                     const std::vector<Sweep::Combination>& combinations) {
  std::set<std::vector<std::string>> keys;
  std::map<const TomlValue*, std::vector<std::string>> words;
  for (const Sweep::Combination& combination : combinations) {
    for (const Sweep::Pick& pick : combination) {
      keys.insert(LabelsOf(pick.path));
      if (!words.contains(pick.list)) words[pick.list] = WordsOf(*pick.list);
    }
  }
  const auto shortest_label = [&](const std::string& path) {
    const std::vector<std::string> labels = LabelsOf(path);
    for (size_t i = 0; i + 1 < labels.size(); ++i) {
      const auto same = [&](const auto& other) { return other[i] == labels[i]; };
      if (std::ranges::count_if(keys, same) == 1) return labels[i];
    }
    return labels.back();
  };
  std::vector<std::string> names;
  for (const Sweep::Combination& combination : combinations) {
    std::string& member = names.emplace_back(name);
    for (const Sweep::Pick& pick : combination) {
      member += fmt::format("-{}{}", shortest_label(pick.path), words[pick.list][pick.index]);
    }
  }
  return names;
}

}  // namespace kvlab
