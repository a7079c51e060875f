#include "engine/checkpoint/gguf/gguf_file.h"

#include <fmt/format.h>
#include <gguf.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "common/base/error.h"

namespace kvlab {
namespace {

// ggml says why it rejects a file only in its log, where the first error is the most specific.
thread_local std::string first_ggml_error;

void KeepGgmlError(ggml_log_level level, const char* text, void* /*user*/) {
  if (level != GGML_LOG_LEVEL_ERROR || !first_ggml_error.empty()) return;
  first_ggml_error = text;
  std::erase(first_ggml_error, '\n');
  if (const size_t colon = first_ggml_error.find(": "); colon != std::string::npos)
    first_ggml_error.erase(0, colon + 2);  // Drop the name of the ggml function that failed.
}

template <typename T>
double ElementAt(const void* data, size_t index) {
  T value{};
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return static_cast<double>(value);
}

double NumberAt(gguf_type type, const void* data, size_t index) {
  switch (type) {
    case GGUF_TYPE_INT8:
      return ElementAt<int8_t>(data, index);
    case GGUF_TYPE_UINT16:
      return ElementAt<uint16_t>(data, index);
    case GGUF_TYPE_INT16:
      return ElementAt<int16_t>(data, index);
    case GGUF_TYPE_UINT32:
      return ElementAt<uint32_t>(data, index);
    case GGUF_TYPE_INT32:
      return ElementAt<int32_t>(data, index);
    case GGUF_TYPE_UINT64:
      return ElementAt<uint64_t>(data, index);
    case GGUF_TYPE_INT64:
      return ElementAt<int64_t>(data, index);
    case GGUF_TYPE_FLOAT32:
      return ElementAt<float>(data, index);
    case GGUF_TYPE_FLOAT64:
      return ElementAt<double>(data, index);
    default:
      return ElementAt<uint8_t>(data, index);
  }
}

std::string NumberJson(gguf_type type, const void* data, size_t index) {
  const double value = NumberAt(type, data, index);
  if (type == GGUF_TYPE_BOOL) return value != 0 ? "true" : "false";
  return std::isfinite(value) ? fmt::format("{}", value) : fmt::format("\"{}\"", value);
}

std::string ValueJson(const gguf_context* context, int64_t key) {
  gguf_type type = gguf_get_kv_type(context, key);
  if (type == GGUF_TYPE_STRING) return JsonString(gguf_get_val_str(context, key));
  if (type != GGUF_TYPE_ARRAY) return NumberJson(type, gguf_get_val_data(context, key), 0);
  type = gguf_get_arr_type(context, key);
  // The longest lists that kvlab reads here have a value for each layer. A much longer list is
  // replaced by a short description.
  constexpr size_t kMostItems = 1 << 12;
  const size_t count = gguf_get_arr_n(context, key);
  if (count > kMostItems) return fmt::format("\"a list of {} values\"", count);
  std::vector<std::string> items(count);
  for (size_t i = 0; i < count; ++i) {
    items[i] = type == GGUF_TYPE_STRING ? JsonString(gguf_get_arr_str(context, key, i))
                                        : NumberJson(type, gguf_get_arr_data(context, key), i);
  }
  return fmt::format("[{}]", fmt::join(items, ","));
}

std::string MetadataJson(const gguf_context* context) {
  std::vector<std::string> members;
  for (int64_t key = 0; key < gguf_get_n_kv(context); ++key) {
    const std::string_view name = gguf_get_key(context, key);
    if (name.starts_with("tokenizer.ggml.") && gguf_get_kv_type(context, key) == GGUF_TYPE_ARRAY)
      continue;
    members.push_back(JsonString(name) + ":" + ValueJson(context, key));
  }
  return fmt::format("{{{}}}", fmt::join(members, ","));
}

// Returns ggml's index for `key`, or -1 if the file lacks it. Throws unless its value is a list of
// strings (if `texts` is set) or of numbers (if it is not).
int64_t FindList(const gguf_context* context, const char* key, bool texts,
                 const std::string& file) {
  const int64_t id = gguf_find_key(context, key);
  if (id >= 0 && (gguf_get_kv_type(context, id) != GGUF_TYPE_ARRAY ||
                  (gguf_get_arr_type(context, id) == GGUF_TYPE_STRING) != texts))
    Refuse("{}: {} is not a list of {}", file, key, texts ? "texts" : "numbers");
  return id;
}

}  // namespace

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

GgufFile::GgufFile(std::string_view contents, std::string name) : name_(std::move(name)) {
  ScreenGgufHeader(contents, name_);
  static std::once_flag logging;
  std::call_once(logging, ggml_log_set, KeepGgmlError, nullptr);
  first_ggml_error.clear();
  // ggml reads the same bytes that ScreenGgufHeader() checked, instead of opening the file again.
  FILE* const opened = fmemopen(const_cast<char*>(contents.data()), contents.size(), "rb");
  if (opened == nullptr) throw std::bad_alloc();
  const std::shared_ptr<FILE> stream(opened, std::fclose);
  ggml_context* shapes = nullptr;
  gguf_context* const context =
      gguf_init_from_file_ptr(stream.get(), {.no_alloc = true, .ctx = &shapes});
  if (context == nullptr) Refuse("{} is damaged or cut off: {}", name_, first_ggml_error);
  context_.reset(context, gguf_free);
  const std::shared_ptr<ggml_context> owner(shapes, ggml_free);
  metadata_ = std::make_unique<JsonFile>(MetadataJson(context), name_);

  int64_t id = 0;
  for (ggml_tensor* one = ggml_get_first_tensor(shapes); one != nullptr;
       one = ggml_get_next_tensor(shapes, one), ++id) {
    const size_t start = gguf_get_data_offset(context) + gguf_get_tensor_offset(context, id);
    const size_t size = ggml_nbytes(one);
    if (start > contents.size() || size > contents.size() - start) {
      Refuse("{} is cut off after {} bytes, and tensor {} ends at byte {}; download it again",
             name_, contents.size(), one->name, start + size);
    }
    GgufTensor tensor{one->type, {}, ggml_nelements(one), contents.substr(start, size)};
    for (int axis = GGML_MAX_DIMS - 1; axis >= 0; --axis) {
      if (one->ne[axis] > 1) tensor.shape.push_back(one->ne[axis]);
    }
    tensors_.emplace(one->name, std::move(tensor));
  }
}

std::vector<std::string_view> GgufFile::Texts(const char* key) const {
  const int64_t id = FindList(context_.get(), key, /*texts=*/true, name_);
  std::vector<std::string_view> texts(id < 0 ? 0 : gguf_get_arr_n(context_.get(), id));
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = gguf_get_arr_str(context_.get(), id, i);
  return texts;
}

std::vector<double> GgufFile::Numbers(const char* key) const {
  const gguf_context* const context = context_.get();
  const int64_t id = FindList(context, key, /*texts=*/false, name_);
  std::vector<double> numbers(id < 0 ? 0 : gguf_get_arr_n(context, id));
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = NumberAt(gguf_get_arr_type(context, id), gguf_get_arr_data(context, id), i);
    if (!std::isfinite(numbers[i])) Refuse("{}: item {} of {} is {}", name_, i, key, numbers[i]);
  }
  return numbers;
}

}  // namespace kvlab
