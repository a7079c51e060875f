#include "common/reader/attachment_reader.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/base/npy.h"
#include "common/experiment/attachments.h"
#include "common/experiment/layers.h"
#include "common/reader/sources.h"
#include "common/reader/text.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;
using Type = TomlValue::Type;

// Returns the folder's entries that are not hidden, or nothing if `folder` is not a folder.
std::vector<fs::path> VisibleEntries(const fs::path& folder) {
  std::vector<fs::path> paths;
  if (!fs::is_directory(folder)) return paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  return paths;
}

// Loads the .npy arrays in `folder`, and adds their sizes to `bytes`. Fails if that gets too large.
TableSet LoadTables(const fs::path& folder, int64_t& bytes) {
  if (!fs::is_directory(folder)) Refuse("there is no folder {}", Printable(folder.string()));
  TableSet set;
  for (const fs::path& layer_folder : VisibleEntries(folder)) {
    const std::optional<int> layer = LayerNamed(layer_folder.filename().string());
    if (!layer) continue;
    for (const std::string copy : kTablePrefixes) {
      for (const fs::path& file : VisibleEntries(layer_folder / copy)) {
        if (file.extension() != ".npy") continue;
        bytes += static_cast<int64_t>(fs::file_size(file));
        if (bytes > kMostTablesMib << 20) {
          Refuse("tables are larger than the limit of {} MiB in all", kMostTablesMib);
        }
        const std::string name = NormalizeText(file.stem().string(), "a table's name");
        set.tables.push_back({.name = copy + name, .layer = *layer, .npy = ReadFile(file)});
        if (!IsNpyFile(set.tables.back().npy)) {
          Refuse("{} is not a .npy file", Printable(file.string()));
        }
      }
    }
  }
  if (set.tables.empty()) {
    Refuse(
        "{} has no file such as layer3/values/low/dictionary.npy; tables names FOLDER/ARM, as "
        "`kvctl tables ID -o FOLDER` writes it",
        Printable(folder.string()));
  }
  std::ranges::sort(set.tables, {}, [](const Table& t) { return std::tie(t.layer, t.name); });
  set.sha256 = HashOfTables(set.tables);
  return set;
}

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') json += '\\';
    json += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\u{:04x}", int{c}) : std::string{c};
  }
  return json + '"';
}

// Converts a Python script's options to JSON. An option that is a list makes one arm per item, and
// `sweep` picks the current item. If that item is itself a list, it becomes a JSON array, and its
// contents are converted with a null `sweep` so that they make no further arms.
std::string ToJson(const TomlValue& value, const std::string& path, const Fields& fields,
                   Sweep* sweep) {
  if (value.type == Type::kText) return JsonString(value.text);
  if (value.type == Type::kInteger || value.type == Type::kBoolean) return value.text;
  if (value.type == Type::kReal && std::isfinite(value.number)) {
    const std::string digits = fmt::format("{}", value.number);
    return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
  }
  std::string json;
  const auto append = [&](const std::string& item) { json += json.empty() ? item : "," + item; };
  if (value.type == Type::kList) {
    for (const TomlValue& item : value.children) append(ToJson(item, path, fields, nullptr));
    return "[" + json + "]";
  }
  if (value.type != Type::kTable) {
    fields.Expected(value, "a finite number, text, true, false, a list or a table");
  }
  std::map<std::string, const TomlValue*> sorted;
  for (const TomlValue& entry : value.children) sorted[entry.key] = &entry;
  for (const auto& [key, entry] : sorted) {
    const std::string inner = fmt::format("{}/{}", path, key);
    const TomlValue& chosen = sweep != nullptr ? sweep->Choose(*entry, inner) : *entry;
    append(fmt::format("{}:{}", JsonString(key), ToJson(chosen, inner, fields, sweep)));
  }
  return "{" + json + "}";
}

// The flag --extend adds a file to a stored experiment, so two experiment files may use one path
// for different scripts or tables. The later contents are then stored under the name that this
// returns. `file` is the number of the experiment file that named them, counting from 1.
std::string NumberedName(const std::string& path, size_t file) {
  return fmt::format("{} ({})", path, file);
}

}  // namespace

template <typename Attachment, typename Load>
std::string AttachmentReader::Attach(const Fields& fields, const std::string& key,
                                     std::vector<Attachment>& all, const Load& load) {
  const TomlValue& value = fields.Get(key);
  const std::string path = fields.Text(key);
  if (path.empty() || Printable(path) != path) fields.Expected(value, "a path");
  if (value.earlier_file > 0) {
    for (const std::string& name : {NumberedName(path, value.earlier_file), path}) {
      const auto frozen = std::ranges::find(all, name, &Attachment::name);
      if (frozen != all.end()) return frozen->sha256;
    }
    fields.Blame(
        value,
        fmt::format("{} was not stored, since no arm used it; repeat its quantizer in the new file",
                    Quoted(path)));
  }
  std::string& hash = hashes_[key + " " + path];
  if (!hash.empty()) return hash;
  Attachment attachment;
  try {
    attachment = load(LocatePath(path, folder_));
  } catch (const std::runtime_error& error) {  // This catches both Error and filesystem_error.
    fields.Blame(value, error.what());
  }
  hash = attachment.sha256;
  const auto earlier = std::ranges::find(all, path, &Attachment::name);
  if (earlier != all.end() && earlier->sha256 == hash) return hash;
  // The attachment is named after its path, unless an earlier experiment file (with --extend) has
  // used that path. Looking in `all` is not enough, because the original experiment did not store
  // the attachments that no arm used. So the text of its file is also searched for the path. Any
  // backslash in that text counts as a match, because an escape sequence could spell the path
  // differently.
  const Words& files = experiment_.earlier_files;
  const bool taken =
      earlier != all.end() || (!files.empty() && (files.front().find(path) != std::string::npos ||
                                                  files.front().find('\\') != std::string::npos));
  attachment.name = taken ? NumberedName(path, files.size() + 1) : path;
  all.push_back(std::move(attachment));
  return hash;
}

std::string AttachmentReader::ReadScript(const Fields& fields) {
  return Attach(fields, "script", experiment_.scripts, [](const fs::path& file) {
    const std::string source = ReadText(file, kMostScriptMib);
    if (source.empty()) Refuse("{} is empty", file.string());
    return Script{.sha256 = Sha256(source), .source = source};
  });
}

std::string AttachmentReader::ReadTables(const Fields& fields) {
  return Attach(fields, "tables", experiment_.table_sets,
                [&](const fs::path& folder) { return LoadTables(folder, table_bytes_); });
}

std::string ReadOptions(const Fields& fields, Sweep& sweep) {
  if (!fields.Has("options")) return "{}";
  const TomlValue& options = fields.Get("options");
  if (options.type != Type::kTable) fields.Expected(options, "a table");
  return ToJson(options, fields.PathOf("options"), fields, &sweep);
}

}  // namespace kvlab
