#include "common/base/json_fields.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/base/error.h"

namespace kvlab {
namespace {

// A field's path, such as "a.b.c", is cut to this length. Every field copies its parent's path, so
// a long key or deep nesting would otherwise take time quadratic in the file's size.
constexpr size_t kLongestPath = 160;

std::string Describe(const nlohmann::json* value) {
  if (value == nullptr) return "missing";
  if (value->is_string()) return Quoted(value->get_ref<const std::string&>());
  if (value->is_structured()) return fmt::format("an {}", value->type_name());
  return value->dump();
}

std::string QuoteNonFinite(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  for (size_t taken = 0; !text.empty(); text.remove_prefix(taken)) {
    constexpr std::array<std::string_view, 3> kWords = {"NaN", "Infinity", "-Infinity"};
    const auto* word = std::ranges::find_if(kWords, [&](auto x) { return text.starts_with(x); });
    if (!in_string && word != kWords.end()) {
      taken = word->size();
      quoted += fmt::format("\"{}\"", *word);
      continue;
    }
    taken = std::min<size_t>(in_string && text[0] == '\\' ? 2 : 1, text.size());
    in_string ^= text[0] == '"';
    quoted += text.substr(0, taken);
  }
  return quoted;
}

std::unique_ptr<const nlohmann::json> Parse(std::string_view text, const std::string& name) {
  RefuseLfsPointer(text, name);
  if (text.substr(0, 4).find('\0') != std::string_view::npos) {
    Refuse("{} is not JSON in UTF-8; if it was saved as UTF-16, save it as UTF-8", name);
  }
  try {
    nlohmann::json document = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (document.is_discarded()) document = nlohmann::json::parse(QuoteNonFinite(text));
    return std::make_unique<const nlohmann::json>(std::move(document));
  } catch (const nlohmann::json::parse_error& error) {
    Refuse("{} is cut off or is not JSON: the fault is at byte {}", name, error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    Refuse("{} holds a number that is too large", name);
  }
}

}  // namespace

void RefuseLfsPointer(std::string_view contents, std::string_view name) {
  if (contents.starts_with("version https://git-lfs")) {
    Refuse("{} is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder", name);
  }
}

JsonField JsonField::Child(const nlohmann::json* value, std::string_view key) const {
  std::string path = path_.empty() ? "" : path_ + ".";
  path += key.substr(0, kLongestPath);
  if (path.size() > kLongestPath) path.resize(kLongestPath);
  return {value, file_, std::move(path)};
}

JsonField JsonField::operator[](std::string_view key) const {
  if (!given()) return Child(nullptr, key);
  if (!value_->is_object()) Reject("expected an object");
  const auto member = value_->find(key);
  if (member == value_->end()) return Child(nullptr, key);
  file_->read.insert(&*member);
  return Child(&*member, key);
}

bool JsonField::given() const { return written() && !value_->is_null(); }

bool JsonField::is_text() const { return written() && value_->is_string(); }

bool JsonField::is_false() const { return written() && *value_ == false; }

bool JsonField::is_array() const { return written() && value_->is_array(); }

bool JsonField::HoldsText() const {
  std::vector<const nlohmann::json*> pending;
  if (written()) pending.push_back(value_);
  while (!pending.empty()) {
    const nlohmann::json& value = *pending.back();
    pending.pop_back();
    if (value.is_string() && !value.get_ref<const std::string&>().empty()) return true;
    if (!value.is_structured()) continue;
    for (const nlohmann::json& inner : value) pending.push_back(&inner);
  }
  return false;
}

int64_t JsonField::Integer(int64_t least, int64_t most, std::optional<int64_t> fallback) const {
  if (!given() && fallback) return *fallback;
  if (given() && value_->is_number_integer()) {
    const auto number = value_->get<int64_t>();
    const bool wrapped = value_->is_number_unsigned() && number < 0;
    if (!wrapped && number >= least && number <= most) return number;
  } else if (given() && value_->is_number_float()) {
    const auto number = value_->get<double>();
    if (number == std::floor(number) && std::abs(number) <= 0x1p53) {
      if (const auto whole = static_cast<int64_t>(number); whole >= least && whole <= most) {
        return whole;
      }
    }
  }
  Reject(fmt::format("expected a whole number from {} to {}", least, most));
}

double JsonField::Number(double least, double most, std::optional<double> fallback) const {
  if (!given() && fallback) return *fallback;
  if (given() && value_->is_number()) {
    const auto number = value_->get<double>();
    if (number >= least && number <= most) return number;
  }
  Reject(fmt::format("expected a number from {} to {}", least, most));
}

bool JsonField::Flag(std::optional<bool> fallback) const {
  if (!given() && fallback) return *fallback;
  if (!given() || !value_->is_boolean()) Reject("expected true or false");
  return value_->get<bool>();
}

std::string JsonField::Text(std::optional<std::string_view> fallback) const {
  if (!given() && fallback) return std::string(*fallback);
  if (!is_text()) Reject("expected a string");
  return value_->get<std::string>();
}

std::vector<JsonField> JsonField::Items() const {
  if (!given()) return {};
  if (!value_->is_array()) Reject("expected an array");
  std::vector<JsonField> items;
  items.reserve(value_->size());
  for (const nlohmann::json& item : *value_)
    items.push_back(Child(&item, std::to_string(items.size())));
  return items;
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::Members() const {
  if (!given()) return {};
  if (!value_->is_object()) Reject("expected an object");
  std::vector<std::pair<std::string_view, JsonField>> members;
  members.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    members.emplace_back(key, Child(&value, key));
  }
  return members;
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::Unread() const {
  auto members = Members();
  std::erase_if(members, [&](const auto& member) {
    return !member.second.given() || file_->read.contains(member.second.value_);
  });
  return members;
}

bool JsonField::SameAs(const JsonField& other) const {
  // The library's own comparison is recursive, so deep nesting would overflow the stack.
  std::vector<std::pair<const nlohmann::json*, const nlohmann::json*>> pending = {
      {value_, other.value_}};
  while (!pending.empty()) {
    const auto [a, b] = pending.back();
    pending.pop_back();
    if (a == nullptr || b == nullptr) return false;
    if (!a->is_structured() || a->type() != b->type()) {
      if (*a != *b) return false;
      continue;
    }
    if (a->size() != b->size()) return false;
    for (auto x = a->begin(), y = b->begin(); x != a->end(); ++x, ++y) {
      if (a->is_object() && x.key() != y.key()) return false;
      pending.emplace_back(&*x, &*y);
    }
  }
  return true;
}

void JsonField::Reject(std::string_view reason) const {
  Refuse("{}: {} is {}; {}", file_->name, Quoted(path_), Describe(value_), reason);
}

JsonFile::JsonFile(std::string_view text, std::string name)
    : source_{std::move(name)}, document_(Parse(text, source_.name)) {
  if (!document_->is_object()) Refuse("{} does not hold a JSON object", source_.name);
}

JsonFile::~JsonFile() = default;

}  // namespace kvlab
