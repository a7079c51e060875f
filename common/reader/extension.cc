// Merges a file given with --extend into the stored experiment that it extends, called the base.
#include <algorithm>

#include "common/base/error.h"
#include "common/base/spelling.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"
#include "common/job/scripts.h"
#include "common/reader/parser.h"

namespace kvlab {
namespace {

void MarkEarlier(TomlValue& value, int file) {
  value.earlier_file = file;
  for (TomlValue& child : value.children) MarkEarlier(child, file);
}

// Returns the table in `list` that has that name, or null.
const TomlValue* Entry(const TomlValue* list, const std::string& name) {
  for (const TomlValue* entry : ItemsOf(list)) {
    const TomlValue* own = entry->Child("name");
    if (own != nullptr && own->text == name) return entry;
  }
  return nullptr;
}

// Whether `arm` equals `old`, an arm of the stored experiment. `written_before` means that an
// earlier file has the same [[arm]] table. The layers that the two arms' rules apply to are then
// not compared, because in `old` a shorthand such as -1 may have been replaced by a layer number.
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

// Finds the arm of the same name in `base`, or the per-layer arms that it was expanded into.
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

// Returns the name of the [[arm]] table that was expanded into the arm `name`, or else `name`.
std::string WrittenName(const std::string& name, const ArmGroups& groups) {
  for (const auto& [group, members] : groups) {
    if (std::ranges::count(members, name) > 0) return group;
  }
  return name;
}

// Converts an error's path, such as "arm/7/keys", from an index in `merged` to the index in
// `added`, which holds only the new file's entries. Returns "" if the entry is not in the new file.
std::string PathInFile(const std::string& path, const Experiment& merged, const Experiment& added) {
  std::string translated = path;
  const auto translate = [&](const std::string& kind, const Words& all, const Words& own) {
    if (!path.starts_with(kind)) return;
    size_t digits = 0;
    const auto found = std::ranges::find(own, all[std::stoul(path.substr(kind.size()), &digits)]);
    translated = found == own.end() ? ""
                                    : fmt::format("{}{}{}", kind, found - own.begin(),
                                                  path.substr(kind.size() + digits));
  };
  translate("arm/", NamesOf(merged.arms), NamesOf(added.arms));
  translate("probe/", NamesOf(merged.probes), NamesOf(added.probes));
  translate("gap/", NamesOf(merged.gaps), NamesOf(added.gaps));
  translate("bar/", NamesOf(merged.bars), NamesOf(added.bars));
  return translated;
}

class Extension {
 public:
  // `top` is the new file's top level. Both arguments must outlive the object.
  Extension(const Experiment& base, const Fields& top) : base_(base), top_(top) {
    Words texts = base.earlier_files;
    texts.push_back(base.file_text);
    for (const std::string& text : texts) {
      files_.push_back(ParseToml(text, "the extended experiment's file"));
      MarkEarlier(files_.back(), static_cast<int>(files_.size()));
    }
    for (auto file = files_.rbegin(); file != files_.rend(); ++file) {
      for (const TomlValue* entry : ItemsOf(file->Child("arm"))) {
        if (const TomlValue* name = entry->Child("name")) earlier_arms_.insert(name->text);
      }
      const TomlValue* named = file->Child("quantizer");
      if (named == nullptr) continue;
      for (const TomlValue& table : named->children) quantizers_.push_back(&table);
    }
  }

  // Returns the [quantizer.NAME] tables in the base experiment's files, the latest file first.
  const std::vector<const TomlValue*>& quantizers() const { return quantizers_; }

  // The new file may repeat tables such as [model]. This refuses any that it has changed.
  void CheckRepeats() const {
    for (const std::string key :
         {"model", "text", "spans", "samples", "needles", "calibration", "verdict"}) {
      if (!top_.Has(key) || (key == "calibration" && !base_.calibration)) continue;
      const auto repeats = [&](const TomlValue& file) {
        const TomlValue* old = file.Child(key);
        return old != nullptr && SameValue(top_.Get(key), *old);
      };
      if (std::ranges::any_of(files_, repeats)) continue;
      top_.Blame(top_.Get(key), key +
                                    " differs from that in the extended experiment's file; leave " +
                                    "it out, or submit without --extend");
    }
    if (!top_.Has("quantizer")) return;
    for (const TomlValue& table : top_.Get("quantizer").children) {
      const auto old = std::ranges::find(quantizers_, table.key, &TomlValue::key);
      if (old == quantizers_.end() || SameValue(table, **old, /*more_in_sweeps=*/true)) continue;
      top_.Blame(table, fmt::format("quantizer {} differs from the extended experiment's; give it "
                                    "another name",
                                    Quoted(table.key)));
    }
  }

  // Adds the new file's arms and other named entries (`added`) to `draft`, a copy of the extended
  // experiment. An entry with an existing name is skipped if identical, and otherwise refused.
  void Merge(const Experiment& added, Draft& draft) const {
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

 private:
  // Whether an earlier file has the same [[kind]] table of that name. An [[arm]] that lists several
  // values for a setting still counts as the same if the new file only adds values to the list.
  bool WrittenBefore(const std::string& kind, const std::string& name) const {
    const TomlValue& now = *Entry(top_.Find(kind), name);
    return std::ranges::any_of(files_, [&](const TomlValue& file) {
      const TomlValue* old = Entry(file.Child(kind), name);
      return old != nullptr && SameValue(now, *old, /*more_in_sweeps=*/kind == "arm");
    });
  }

  [[noreturn]] void BlameEntry(const std::string& kind, const std::string& name,
                               const std::string& complaint) const {
    top_.Blame(*Entry(top_.Find(kind), name),
               fmt::format("{} {} {}", kind, Quoted(name), complaint));
  }

  [[noreturn]] void Conflict(const std::string& kind, const std::string& name) const {
    BlameEntry(
        kind, name,
        fmt::format("differs from the extended experiment's{}; give it another name",
                    WrittenBefore(kind, name) ? ", in its script, tables or quantizer" : ""));
  }

  void CheckNewCalibration(const Experiment& experiment) const {
    if (base_.calibration) return;
    const auto fits = [&](const Codec* codec) {
      return FitsByScript(*codec, experiment) || NeedsMoments(*codec);
    };
    for (const Arm& arm : base_.arms) {
      if (std::ranges::none_of(CodecsOf(arm), fits)) continue;
      top_.Blame(top_.Get("calibration"),
                 fmt::format("calibration would change arm {}, which was not fitted on it; "
                             "leave it out, or submit without --extend",
                             Quoted(arm.name)));
    }
    for (const Probe& probe : base_.probes) {
      if (!NeedsMoments(probe.values)) continue;
      top_.Blame(
          top_.Get("calibration"),
          fmt::format("calibration would change probe {}; leave it out, or submit without --extend",
                      Quoted(probe.name)));
    }
  }

  // Refuses a new `arm` whose name clashes with an old one. `written` is the name of the [[arm]]
  // table that it came from, which differs from the arm's name if that table makes several arms.
  void CheckArmsName(const Arm& arm, const std::string& written, const Experiment& added) const {
    const bool member = written != arm.name;
    const bool written_before = WrittenBefore("arm", written);
    if (member && FindMatchedArm(base_, written) != nullptr) {
      BlameEntry("arm", written,
                 "differs from the extended experiment's, which is one arm and cannot become a "
                 "sweep; give it another name");
    }
    // The checks below also cover the names of the earlier files' [[arm]] tables. Such a name is
    // taken even if no stored arm has it, which happens when its table was expanded into several
    // arms or left out by --arms.
    const bool is_new = Counterparts(arm, base_).empty();
    if (!written_before && earlier_arms_.contains(written) && (member || is_new))
      Conflict("arm", written);
    if (member && is_new && earlier_arms_.contains(arm.name)) {
      BlameEntry(
          "arm", written,
          fmt::format("makes {}, a name that the extended experiment uses; give it another name",
                      Quoted(arm.name)));
    }
    if (!member || !written_before) return;
    for (const Arm* old : Counterparts(arm, base_)) {
      if (SameArm(arm, *old, true)) continue;
      for (const Arm& other : added.arms) {
        if (!other.name.starts_with(written + "-") || !SameArm(other, *old, true)) continue;
        BlameEntry("arm", written,
                   fmt::format("numbers its arms by their position in the list, so {} would become "
                               "{}; add new values at the end of the list",
                               Quoted(arm.name), Quoted(other.name)));
      }
    }
  }

  void MergeArms(const Experiment& added, Draft& draft) const {
    Experiment& experiment = draft.experiment;
    const ArmGroups swept = draft.groups;
    const int64_t chose_arms = std::ranges::count(base_.overridden, "arms");
    const bool as_reported = std::ssize(base_.overridden) == chose_arms;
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
      // If the stored run used --arms to leave some arms out, a copy of its file must not add them
      // back. The new file is taken to be such a copy if it has a [spans] table.
      const auto ran = [&](const Arm& old) { return old.name.starts_with(written + "-"); };
      if (written_before && top_.Has("spans") && chose_arms > 0 &&
          (written == arm.name || std::ranges::none_of(base_.arms, ran))) {
        continue;
      }
      std::erase_if(experiment.matched_arms, [&](const Arm& old) { return old.name == arm.name; });
      experiment.arms.push_back(arm);
      if (!as_reported) experiment.arms.back().reported_kl.clear();
    }
  }

  // An [[arm]] that lists several values for a setting becomes arms named "NAME-...", and only
  // those are stored. This groups them again by their names, so that a new bar can refer to NAME.
  void AddEarlierGroups(ArmGroups& groups) const {
    for (const Arm& arm : base_.arms) {
      if (earlier_arms_.contains(arm.name)) continue;
      std::string longest;
      for (const std::string& name : earlier_arms_) {
        if (name.size() > longest.size() && arm.name.starts_with(name + "-") &&
            FindMatchedArm(base_, name) == nullptr) {
          longest = name;
        }
      }
      if (longest.empty() || std::ranges::count(groups[longest], arm.name) > 0) continue;
      groups[longest].push_back(arm.name);
    }
  }

  // Checks that each of `names` is an arm of the experiment. CheckExperiment() skips this check if
  // the flag --arms was used, because an unknown name may then be an arm that the flag removed.
  void CheckNamesArms(const std::string& kind, const std::string& entry, const Words& names,
                      const Draft& draft) const {
    const Words known = NamesOf(draft.experiment.arms);
    for (const std::string& name : names) {
      if (name.empty() || std::ranges::count(known, name) > 0) continue;
      BlameEntry(
          kind, entry,
          fmt::format("names {}, which is no arm; {}", Quoted(name), Alternatives(name, known)));
    }
  }

  void MergeBars(const Experiment& added, Draft& draft) const {
    for (Bar bar : added.bars) {
      if (std::ranges::count(base_.bars, bar.name, &Bar::name) > 0) {
        if (!WrittenBefore("bar", bar.name)) Conflict("bar", bar.name);
        continue;
      }
      bar.after_the_fact = true;
      bar.arms = ExpandGroups(bar.arms, draft.groups, bar.control());
      CheckNamesArms("bar", bar.name, bar.arms, draft);
      CheckNamesArms("bar", bar.name, {bar.control()}, draft);
      // `bar.spans` is how many spans must pass, out of those that the new file lists. The base has
      // a different number of spans if it was submitted with --ends, so the count is scaled to keep
      // the same share, rounding up.
      if (bar.spans && top_.Has("spans")) {
        const int64_t before = std::ssize(ItemsOf(top_.Get("spans").Child("ends")));
        const int64_t after = std::ssize(base_.spans.ends);
        if (before > 0) bar.spans = static_cast<int>((*bar.spans * after + before - 1) / before);
      }
      draft.experiment.bars.push_back(std::move(bar));
    }
  }

  const Experiment& base_;
  const Fields& top_;
  std::vector<TomlValue> files_;  // The extended experiment's files, oldest first.
  std::vector<const TomlValue*> quantizers_;
  std::set<std::string> earlier_arms_;  // The name of each [[arm]] in those files.
};

}  // namespace

Draft ParseExtension(const Experiment& base, int64_t id, std::string_view text,
                     const std::string& label, const std::filesystem::path& folder) {
  if (base.dump()) Refuse("experiment {} is a dump, which cannot be extended", id);
  const TomlValue root = ParseToml(text, label);
  KeyLines lines{.file = label};
  const Fields top = TopLevel(root, lines);
  Draft draft{.experiment = base, .model_named_at = fmt::format("experiment {}", id)};
  Experiment& experiment = draft.experiment;
  experiment.extends = id;
  experiment.repeats = 0;
  experiment.earlier_files.push_back(base.file_text);
  experiment.file_text = text;
  top.Read("name", experiment.name);
  top.Read("description", experiment.description);
  const Extension extension(base, top);
  AttachmentReader attachments(folder, experiment);
  QuantizerReader quantizers(top, lines, attachments, extension.quantizers());
  extension.CheckRepeats();
  if (!base.calibration) ReadCalibration(top, folder, lines, draft);
  Experiment added;
  ReadLists(top, lines, quantizers, draft.groups, added);
  extension.Merge(added, draft);
  try {
    quantizers.CheckNamed();
    CheckExperiment(experiment);
  } catch (const ExperimentFault& fault) {
    const std::string path = PathInFile(fault.path(), experiment, added);
    Refuse("{}: {}", path.empty() ? label : lines.Locate(path), fault.what());
  }
  return draft;
}

}  // namespace kvlab
