#include "common/reader/extension.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/spelling.h"
#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"
#include "common/job/scripts.h"

namespace kvlab {
namespace {

using Type = TomlValue::Type;

void MarkEarlier(TomlValue& value, int file) {
  value.earlier_file = file;
  for (TomlValue& child : value.children) MarkEarlier(child, file);
}

const TomlValue* Child(const TomlValue& table, const std::string& key) {
  const auto found = std::ranges::find(table.children, key, &TomlValue::key);
  return found == table.children.end() ? nullptr : &*found;
}

// The entry of that name, or null.
const TomlValue* Entry(const TomlValue* list, const std::string& name) {
  for (const TomlValue* entry : ItemsOf(list)) {
    const TomlValue* own = Child(*entry, "name");
    if (own != nullptr && own->text == name) return entry;
  }
  return nullptr;
}

// Whether `now` is `before`, but for more values in its sweeps.
bool Widens(const TomlValue& now, const TomlValue& before) {
  if (now.type == Type::kTable && before.type == Type::kTable) {
    return now.children.size() == before.children.size() &&
           std::ranges::all_of(before.children, [&](const TomlValue& old) {
             const TomlValue* same_key = Child(now, old.key);
             return same_key != nullptr && Widens(*same_key, old);
           });
  }
  if (now.type != Type::kList || before.type != Type::kList || now.key == "at") {
    return SameValue(now, before);
  }
  return std::ranges::all_of(before.children, [&](const TomlValue& old) {
    return std::ranges::any_of(now.children, [&](const auto& item) { return Widens(item, old); });
  });
}

// The base's layers may be resolved already, so they count only if the arm is written anew.
bool SameArm(Arm arm, const Arm& old, bool written_before) {
  arm.name = old.name;
  arm.reported_kl = old.reported_kl;
  for (size_t i = 0; written_before && i < std::min(arm.layers.size(), old.layers.size()); ++i) {
    arm.layers[i].at = old.layers[i].at;
    arm.layers[i].each = old.layers[i].each;
    arm.layers[i].kind = old.layers[i].kind;
  }
  return arm == old;
}

// The base's arm of that name, or those that ResolveLayers() made of it.
std::vector<const Arm*> Counterparts(const Arm& arm, const Experiment& base) {
  if (const Arm* old = FindMatchedArm(base, arm.name)) return {old};
  std::vector<const Arm*> members;
  for (const Arm& old : base.arms) {
    if (IsTemplate(arm) && !old.layers.empty() && LayerNamed(old.name, arm.name + "-")) {
      members.push_back(&old);
    }
  }
  return members;
}

// The name under which the file has that arm.
std::string WrittenName(const std::string& name, const ArmGroups& groups) {
  for (const auto& [group, members] : groups) {
    if (std::ranges::count(members, name) > 0) return group;
  }
  return name;
}

bool Overridden(const Experiment& experiment, std::string_view what) {
  return std::ranges::count(experiment.overridden, what) > 0;
}

}  // namespace

Extension::Extension(const Experiment& base, const Fields& top) : base_(base), top_(top) {
  Words texts = base.earlier_files;
  texts.push_back(base.file_text);
  for (const std::string& text : texts) {
    files_.push_back(ParseToml(text, "the extended experiment's file"));
    MarkEarlier(files_.back(), static_cast<int>(files_.size()));
  }
  for (auto file = files_.rbegin(); file != files_.rend(); ++file) {
    const TomlValue* named = Child(*file, "quantizer");
    if (named == nullptr) continue;
    for (const TomlValue& table : named->children) quantizers_.push_back(&table);
  }
}

void Extension::CheckRepeats() const {
  for (const std::string key :
       {"model", "text", "spans", "samples", "needles", "calibration", "verdict"}) {
    if (!top_.Has(key) || (key == "calibration" && !base_.calibration)) continue;
    const auto repeats = [&](const TomlValue& file) {
      const TomlValue* old = Child(file, key);
      return old != nullptr && SameValue(top_.Get(key), *old);
    };
    if (std::ranges::any_of(files_, repeats)) continue;
    top_.Blame(top_.Get(key), key + " differs from that in the extended experiment's file; leave " +
                                  "it out, or submit without --extend");
  }
  if (!top_.Has("quantizer")) return;
  for (const TomlValue& table : top_.Get("quantizer").children) {
    const auto old = std::ranges::find(quantizers_, table.key, &TomlValue::key);
    if (old == quantizers_.end() || Widens(table, **old)) continue;
    top_.Blame(table, fmt::format("quantizer {} differs from the extended experiment's; give it "
                                  "another name",
                                  Quoted(table.key)));
  }
}

bool Extension::WrittenBefore(const std::string& kind, const std::string& name) const {
  const TomlValue& now = *Entry(top_.Find(kind), name);
  return std::ranges::any_of(files_, [&](const TomlValue& file) {
    const TomlValue* old = Entry(Child(file, kind), name);
    return old != nullptr && (kind == "arm" ? Widens(now, *old) : SameValue(now, *old));
  });
}

void Extension::Conflict(const std::string& kind, const std::string& name) const {
  top_.Blame(*Entry(top_.Find(kind), name),
             fmt::format("{} {} differs from the extended experiment's{}; give it another name",
                         kind, Quoted(name),
                         WrittenBefore(kind, name) ? ", in its script, tables or quantizer" : ""));
}

bool Extension::NamedBefore(const std::string& arm) const {
  return std::ranges::any_of(
      files_, [&](const TomlValue& file) { return Entry(Child(file, "arm"), arm) != nullptr; });
}

void Extension::CheckNewCalibration(const Experiment& experiment) const {
  if (base_.calibration) return;
  const auto fits = [&](const Codec* codec) { return FitsByScript(*codec, experiment); };
  for (const Arm& arm : base_.arms) {
    if (std::ranges::none_of(CodecsOf(arm), fits)) continue;
    top_.Blame(top_.Get("calibration"),
               fmt::format("calibration would change arm {}, which ran without its script's fit; "
                           "leave it out, or submit without --extend",
                           Quoted(arm.name)));
  }
}

void Extension::CheckArmsName(const Arm& arm, const std::string& written,
                              const Experiment& added) const {
  const TomlValue& entry = *Entry(top_.Find("arm"), written);
  const bool member = written != arm.name;
  const bool written_before = WrittenBefore("arm", written);
  if (member && FindMatchedArm(base_, written) != nullptr) {
    top_.Blame(entry, fmt::format("arm {} differs from the extended experiment's, which is one arm "
                                  "and cannot become a sweep; give it another name",
                                  Quoted(written)));
  }
  // An old name may be that of a sweep, or of an arm that --arms left out.
  const bool is_new = Counterparts(arm, base_).empty();
  if (!written_before && NamedBefore(written) && (member || is_new)) Conflict("arm", written);
  if (member && is_new && NamedBefore(arm.name)) {
    top_.Blame(entry, fmt::format("arm {} makes {}, a name that the extended experiment uses; give "
                                  "it another name",
                                  Quoted(written), Quoted(arm.name)));
  }
  if (!member || !written_before) return;
  for (const Arm* old : Counterparts(arm, base_)) {
    if (SameArm(arm, *old, true)) continue;
    for (const Arm& other : added.arms) {
      if (!other.name.starts_with(written + "-") || !SameArm(other, *old, true)) continue;
      top_.Blame(entry, fmt::format("arm {} names its members by place, so {} would become {}; add "
                                    "new values at the end of the list",
                                    Quoted(written), Quoted(arm.name), Quoted(other.name)));
    }
  }
}

void Extension::MergeArms(const Experiment& added, Draft& draft) const {
  Experiment& experiment = draft.experiment;
  const ArmGroups swept = draft.groups;
  const bool as_reported =
      base_.overridden.size() == static_cast<size_t>(Overridden(base_, "arms"));
  for (const Arm& arm : added.arms) {
    const std::string written = WrittenName(arm.name, swept);
    const bool written_before = WrittenBefore("arm", written);
    CheckArmsName(arm, written, added);
    const std::vector<const Arm*> olds = Counterparts(arm, base_);
    for (const Arm* old : olds) {
      if (!SameArm(arm, *old, written_before)) Conflict("arm", written);
      if (old->name != arm.name) draft.groups[arm.name].push_back(old->name);
    }
    if (!olds.empty() && std::ranges::count(base_.matched_arms, arm.name, &Arm::name) == 0)
      continue;
    // In a copy of the whole file, what --arms left out stays out.
    const auto ran = [&](const Arm& old) { return old.name.starts_with(written + "-"); };
    if (written_before && top_.Has("spans") && Overridden(base_, "arms") &&
        (written == arm.name || std::ranges::none_of(base_.arms, ran))) {
      continue;
    }
    std::erase_if(experiment.matched_arms, [&](const Arm& old) { return old.name == arm.name; });
    experiment.arms.push_back(arm);
    if (!as_reported) experiment.arms.back().reported_kl.clear();
  }
}

// The base does not record its groups, but a member's name starts with its group's.
void Extension::AddEarlierGroups(ArmGroups& groups) const {
  Words written;
  for (const TomlValue& file : files_) {
    for (const TomlValue* entry : ItemsOf(Child(file, "arm"))) {
      if (const TomlValue* name = Child(*entry, "name")) written.push_back(name->text);
    }
  }
  for (const Arm& arm : base_.arms) {
    if (std::ranges::count(written, arm.name) > 0) continue;
    std::string longest;
    for (const std::string& name : written) {
      if (name.size() > longest.size() && arm.name.starts_with(name + "-") &&
          FindMatchedArm(base_, name) == nullptr) {
        longest = name;
      }
    }
    if (longest.empty() || std::ranges::count(groups[longest], arm.name) > 0) continue;
    groups[longest].push_back(arm.name);
  }
}

// CheckExperiment() lets any name pass once --arms has been used.
void Extension::CheckNamesArms(const std::string& kind, const std::string& entry,
                               const Words& names, const Draft& draft) const {
  const Words known = NamesOf(draft.experiment.arms);
  for (const std::string& name : names) {
    if (name.empty() || std::ranges::count(known, name) > 0) continue;
    top_.Blame(*Entry(top_.Find(kind), entry),
               fmt::format("{} {} names {}, which is no arm; {}", kind, Quoted(entry), Quoted(name),
                           Alternatives(name, known)));
  }
}

void Extension::MergeBars(const Experiment& added, Draft& draft) const {
  for (Bar bar : added.bars) {
    if (std::ranges::count(base_.bars, bar.name, &Bar::name) > 0) {
      if (!WrittenBefore("bar", bar.name)) Conflict("bar", bar.name);
      continue;
    }
    bar.after_the_fact = true;
    bar.arms = ExpandGroups(bar.arms, draft.groups, bar.control());
    CheckNamesArms("bar", bar.name, bar.arms, draft);
    CheckNamesArms("bar", bar.name, {bar.control()}, draft);
    // A count is of the spans that its file gives, which an override may have changed.
    if (bar.spans && top_.Has("spans")) {
      const int64_t before = std::ssize(ItemsOf(Child(top_.Get("spans"), "ends")));
      const int64_t after = std::ssize(base_.spans.ends);
      if (before > 0) bar.spans = static_cast<int>((*bar.spans * after + before - 1) / before);
    }
    draft.experiment.bars.push_back(std::move(bar));
  }
}

void Extension::Merge(const Experiment& added, Draft& draft) const {
  Experiment& experiment = draft.experiment;
  CheckNewCalibration(experiment);
  MergeArms(added, draft);
  AddEarlierGroups(draft.groups);
  const auto is_new = [&]<typename T>(const char* kind, const T& entry,
                                      const std::vector<T>& olds) {
    const auto old = std::ranges::find(olds, entry.name, &T::name);
    if (old != olds.end() && *old != entry) Conflict(kind, entry.name);
    return old == olds.end();
  };
  for (const Probe& probe : added.probes) {
    if (is_new("probe", probe, base_.probes)) experiment.probes.push_back(probe);
  }
  for (const Gap& gap : added.gaps) {
    if (!is_new("gap", gap, base_.gaps)) continue;
    CheckNamesArms("gap", gap.name, {gap.from, gap.to}, draft);
    experiment.gaps.push_back(gap);
  }
  MergeBars(added, draft);
  if (experiment.arms == base_.arms && experiment.probes == base_.probes &&
      experiment.gaps == base_.gaps && experiment.bars == base_.bars) {
    top_.Blame("the file adds no arm, probe, gap or bar to the extended experiment");
  }
}

}  // namespace kvlab
