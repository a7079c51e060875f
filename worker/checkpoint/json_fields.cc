#include "worker/checkpoint/json_fields.h"

#include <nlohmann/json.hpp>

#include "common/error.h"

namespace kvlab {
namespace {

using Json = nlohmann::json;

// More than a message shows. Every field copies its parent's path, so without a bound a long key or
// deep nesting would cost the square of the file's size.
constexpr size_t kLongestPath = 160;

std::string Describe(const Json* value) {
  if (value == nullptr) return "missing";
  if (value->is_string()) return Quoted(value->get_ref<const std::string&>());
  if (value->is_structured()) return fmt::format("an {}", value->type_name());
  return value->dump();
}

std::unique_ptr<const Json> Parse(std::string_view text, const std::string& name) {
  RefuseLfsPointer(text, name);
  try {
    return std::make_unique<const Json>(Json::parse(text));
  } catch (const Json::parse_error& error) {
    Refuse("{} is cut off or is not JSON: the fault is at byte {}", name, error.byte);
  } catch (const Json::out_of_range&) {
    Refuse("{} holds a number that is too large", name);
  }
}

}  // namespace

void RefuseLfsPointer(std::string_view contents, std::string_view name) {
  if (contents.starts_with("version https://git-lfs")) {
    Refuse("{} is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder", name);
  }
}

JsonField JsonField::Child(const Json* value, std::string_view key) const {
  std::string path = path_.empty() ? "" : path_ + ".";
  path += key.substr(0, kLongestPath);
  if (path.size() > kLongestPath) path.resize(kLongestPath);
  return {value, file_, std::move(path)};
}

JsonField JsonField::operator[](std::string_view key) const {
  if (!given()) return Child(nullptr, key);
  if (!value_->is_object()) Reject("expected an object");
  const auto member = value_->find(key);
  return Child(member == value_->end() ? nullptr : &*member, key);
}

bool JsonField::given() const { return written() && !value_->is_null(); }

bool JsonField::is_text() const { return written() && value_->is_string(); }

int64_t JsonField::Integer(int64_t least, int64_t most, std::optional<int64_t> fallback) const {
  if (!given() && fallback) return *fallback;
  if (given() && value_->is_number_integer()) {
    const auto number = value_->get<int64_t>();
    const bool wrapped = value_->is_number_unsigned() && number < 0;
    if (!wrapped && number >= least && number <= most) return number;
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
  for (const Json& item : *value_) items.push_back(Child(&item, std::to_string(items.size())));
  return items;
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::Members() const {
  if (!given()) return {};
  if (!value_->is_object()) Reject("expected an object");
  std::vector<std::pair<std::string_view, JsonField>> members;
  members.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Child(&value, key));
  }
  return members;
}

void JsonField::Reject(std::string_view reason) const {
  Refuse("{}: {} is {}; {}", *file_, Quoted(path_), Describe(value_), reason);
}

JsonFile::JsonFile(std::string_view text, std::string name)
    : name_(std::move(name)), document_(Parse(text, name_)) {
  if (!document_->is_object()) Refuse("{} does not hold a JSON object", name_);
}

JsonFile::~JsonFile() = default;

}  // namespace kvlab
