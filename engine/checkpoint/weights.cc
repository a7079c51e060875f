#include "engine/checkpoint/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/json_fields.h"
#include "engine/checkpoint/nf4.h"
#include "engine/checkpoint/nf4_file.h"
#include "engine/checkpoint/safetensors.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHead = "lm_head.weight";
constexpr const char* kEmbeddings = "embed_tokens.weight";

// Up to this size a model stays in memory, which saves mapping its pages again in every pass.
constexpr size_t kLargestResidentModel = 512 << 20;

// Compares two mapped tensors a piece at a time.
bool SameBytes(std::string_view a, std::string_view b) {
  constexpr size_t kPiece = 32 << 20;
  bool same = a.size() == b.size();
  for (size_t at = 0; same && at < a.size(); at += kPiece) {
    same = a.substr(at, kPiece) == b.substr(at, kPiece);
    ReleaseMapped(a.substr(at, kPiece));
    ReleaseMapped(b.substr(at, kPiece));
  }
  return same;
}

bool Has(std::string_view name, std::string_view part) { return name.find(part) != name.npos; }

// Without what torch.compile and DistributedDataParallel put into it.
std::string PlainName(std::string name) {
  constexpr std::string_view kCompiled = "_orig_mod.";
  constexpr std::string_view kParallel = "module.";
  while (Has(name, kCompiled)) name.erase(name.find(kCompiled), kCompiled.size());
  return name.starts_with(kParallel) ? name.substr(kParallel.size()) : name;
}

// The vision tower, the layers that draft further tokens, and a table that older files carry.
bool IsHarmless(std::string_view name) {
  return name.starts_with("visual.") || Has(name, ".visual.") || name.starts_with("mtp.") ||
         name.starts_with("model.mtp.") || name.ends_with("rotary_emb.inv_freq");
}

class MappedWeights final : public WeightSource {
 public:
  MappedWeights(const fs::path& folder, Weights format, const RopeScaling& rope)
      : folder_(folder.string()),
        format_(format),
        config_(ParseModelConfig(ReadFile(folder / "config.json"), rope)) {
    for (const std::string& name : WeightFileNames(folder)) {
      for (const auto& [stored_name, tensor] : files_.emplace_back(folder / name).tensors()) {
        if (!tensors_.emplace(PlainName(stored_name), tensor).second) {
          Refuse("{}: tensor {} is in two weight files", folder_, Quoted(stored_name));
        }
      }
      file_bytes_ += files_.back().contents().size();
    }
    FindPrefix();
    RequireLanguageHead();
    if (config_.tied_head) ResolveTiedHead();
  }

  const ModelConfig& config() const override { return config_; }

  StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols) override {
    const RawTensor& tensor = Find(name);
    used_.insert(StoredName(name));
    const Encoding encoding = EncodingOf(name, tensor);
    if (rows <= 0 || cols <= 0 || tensor.shape.empty() || tensor.shape[0] != rows ||
        tensor.elements / rows != cols) {
      Refuse("{}: tensor {} has shape [{}], but config.json implies {} rows of {}", folder_,
             StoredName(name), fmt::join(tensor.shape, ", "), rows, cols);
    }
    return {encoding, rows, cols, tensor.bytes.data()};
  }

  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols) override {
    const StoredMatrix original = Tensor(name, rows, cols);
    if (format_ == Weights::kNative) return original;
    if (const auto made = nf4_.find(name); made != nf4_.end()) return made->second;
    if (streams() && !nf4_file_) nf4_file_.emplace(CacheFolder());
    const StoredMatrix form = streams() ? nf4_file_->Add(Nf4Matrix(original).view())
                                        : resident_nf4_.emplace_back(original).view();
    ReleaseMapped(Find(name).bytes);
    return nf4_[name] = form;
  }

  std::vector<std::string> UnusedTensors() const override {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : tensors_) {
      if (used_.contains(name) || IsHarmless(name) || (config_.tied_head && name == kHead))
        continue;
      if (name.ends_with(".bias") && tensor.bytes.find_first_not_of('\0') == name.npos) continue;
      RefuseIfItCounts(name);
      names.push_back(name);
    }
    return names;
  }

  // Whole files, because reading a tensor also maps pages of its neighbours.
  void ReleasePages() override {
    if (!streams()) return;
    for (const SafetensorsFile& file : files_) ReleaseMapped(file.contents());
    if (nf4_file_) nf4_file_->ReleasePages();
  }

 private:
  void FindPrefix() {
    for (const char* prefix :
         {"model.language_model.", "language_model.model.", "language_model.", "model.", ""}) {
      const std::string layers = fmt::format("{}layers.", prefix);
      const auto first = tensors_.lower_bound(layers);
      if (first == tensors_.end() || !first->first.starts_with(layers)) continue;
      prefix_ = prefix;
      break;
    }
    if (auto head = tensors_.extract(fmt::format("language_model.{}", kHead))) {
      head.key() = kHead;
      tensors_.insert(std::move(head));
    }
  }

  // A classifier's tied embeddings would run as a head, and give figures of no model that exists.
  void RequireLanguageHead() const {
    if (tensors_.contains(kHead)) return;
    for (const char* head : {"score.weight", "classifier.weight", "qa_outputs.weight"}) {
      if (!tensors_.contains(head)) continue;
      Refuse("{}: tensor {} is a classifier's head; give the language model that it was made from",
             folder_, head);
    }
    if (config_.tied_head) return;
    Refuse(
        "{}: tensor {} is missing, and config.json does not tie it to the embeddings, so the model "
        "has no head; save it with its language-model head",
        folder_, kHead);
  }

  // A bias, an adapter or a scale of a layer that runs, or a norm inside its attention.
  void RefuseIfItCounts(const std::string& name) const {
    std::string module = name;
    bool of_used = false;
    while (!of_used && Has(module, ".")) {
      module.erase(module.rfind('.'));
      of_used = used_.contains(module + ".weight");
    }
    const bool head_norm =
        name.ends_with("_norm.weight") &&
        used_.contains(name.substr(0, name.rfind("self_attn.")) + "self_attn.q_proj.weight");
    if (!of_used && !head_norm) return;
    Refuse("{}: tensor {} would change the model, but config.json does not ask for it; {}", folder_,
           Quoted(name),
           name.ends_with(".bias")
               ? "set attention_bias or mlp_bias there, or remove the tensor"
               : "correct its model_type, or merge the tensor into the weights");
  }

  bool streams() const { return file_bytes_ > kLargestResidentModel; }

  std::string StoredName(const std::string& name) const {
    return name == kHead ? name : prefix_ + name;
  }

  const RawTensor& Find(const std::string& name) const {
    const auto entry = tensors_.find(StoredName(name));
    if (entry == tensors_.end()) Refuse("{}: tensor {} is missing", folder_, StoredName(name));
    return entry->second;
  }

  Encoding EncodingOf(const std::string& name, const RawTensor& tensor) const {
    if (tensor.dtype == "BF16") return Encoding::kBf16;
    if (tensor.dtype == "F16") return Encoding::kF16;
    if (tensor.dtype == "F32") return Encoding::kF32;
    Refuse("{}: tensor {} has dtype {}; weights must be BF16, F16 or F32, not already quantized",
           folder_, StoredName(name), Quoted(tensor.dtype));
  }

  // As in transformers: either tensor stands for both, and two that differ are not tied.
  void ResolveTiedHead() {
    const auto stored_head = tensors_.find(kHead);
    if (stored_head == tensors_.end()) return;
    const RawTensor& head = stored_head->second;
    const auto [entry, head_alone] = tensors_.try_emplace(StoredName(kEmbeddings), head);
    if (head_alone) return;
    config_.tied_head =
        head.dtype == entry->second.dtype && SameBytes(head.bytes, entry->second.bytes);
  }

  std::string folder_;
  Weights format_;
  ModelConfig config_;
  std::string prefix_ = "model.";
  std::vector<SafetensorsFile> files_;
  std::map<std::string, RawTensor> tensors_;  // By PlainName().
  std::set<std::string> used_;
  size_t file_bytes_ = 0;
  std::map<std::string, StoredMatrix> nf4_;  // Views of one of the next two.
  std::deque<Nf4Matrix> resident_nf4_;
  std::optional<Nf4File> nf4_file_;
};

}  // namespace

std::unique_ptr<WeightSource> OpenWeights(const fs::path& folder, Weights format,
                                          const RopeScaling& rope) {
  return std::make_unique<MappedWeights>(folder, format, rope);
}

}  // namespace kvlab
