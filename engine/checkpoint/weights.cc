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
#include "engine/checkpoint/cache_scales.h"
#include "engine/checkpoint/mlx_layout.h"
#include "engine/checkpoint/nf4.h"
#include "engine/checkpoint/nf4_file.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/quant/stored_weights.h"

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

bool HasText(std::string_view name, std::string_view part) { return name.find(part) != name.npos; }

// Without what torch.compile and DistributedDataParallel put into it.
std::string PlainName(std::string name) {
  constexpr std::string_view kCompiled = "_orig_mod.";
  constexpr std::string_view kParallel = "module.";
  while (HasText(name, kCompiled)) name.erase(name.find(kCompiled), kCompiled.size());
  return name.starts_with(kParallel) ? name.substr(kParallel.size()) : name;
}

// The towers for images and sound, the layers that draft further tokens, a table that older files
// carry, and the scales with which engines round activations to FP8.
bool IsHarmless(std::string_view name) {
  for (const char* module : {"visual", "vision_tower", "vision_embedder", "audio_tower",
                             "embed_vision", "embed_audio", "multi_modal_projector", "mtp"}) {
    if (name.starts_with(fmt::format("{}.", module)) ||
        name.starts_with(fmt::format("model.{}.", module)))
      return true;
  }
  return HasText(name, ".visual.") || name.ends_with("rotary_emb.inv_freq") ||
         name.ends_with("activation_scale");
}

// Only the shapes that transformers gives such a tensor fit. Another of as many elements shows that
// some tool has laid the model out in its own way, and may have changed more than that.
bool HasShape(const RawTensor& tensor, int64_t rows, int64_t cols, const TensorPart& part) {
  using Shape = std::vector<int64_t>;
  const auto is = [&](const Shape& shape) { return tensor.shape == shape; };
  if (rows <= 0 || cols <= 0) return false;
  if (part.transposed) return is({part.count, cols, rows});
  const int64_t all_rows = part.count * rows;
  if (is({all_rows, cols}) || is({part.count, rows, cols})) return true;
  if (cols == 1 && (is({all_rows}) || is({part.count, rows}))) return true;
  // A convolution's taps for each channel, or a scalar.
  return is({all_rows, 1, cols}) || (all_rows == 1 && cols == 1 && tensor.shape.empty());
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
    UndoMlxLayout(prefix_, tensors_, config_);
    TakeCacheScales(prefix_, tensors_, config_);
    RequireLanguageHead();
    if (config_.tied_head) ResolveTiedHead();
    if (format == Weights::kNf4 && !config_.quantized_as.empty()) {
      config_.warnings.push_back(
          fmt::format("the weights that are stored as {} stay so, and only the others become NF4",
                      config_.quantized_as));
    }
  }

  const ModelConfig& config() const override { return config_; }

  bool Has(const std::string& name) const override {
    return tensors_.contains(StoredName(name)) || tensors_.contains(StoredName(name + "_blocks"));
  }

  StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    if (tensors_.contains(StoredName(name + "_blocks"))) return Mxfp4(name, rows, cols, part);
    const RawTensor& tensor = Use(name);
    StoredMatrix matrix{.encoding = EncodingOf(name, tensor),
                        .rows = rows,
                        .cols = cols,
                        .transposed = part.transposed,
                        .interleaved = part.interleaved};
    if (!HasShape(tensor, rows, cols, part)) RefuseShape(name, tensor, rows, cols, part);
    matrix.data = tensor.bytes.data() + part.index * matrix.bytes();
    if (matrix.encoding == Encoding::kFp8) AddFp8Scales(name, part, matrix);
    return matrix;
  }

  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    const StoredMatrix original = Tensor(name, rows, cols, part);
    if (format_ == Weights::kNative || original.quantized()) return original;
    if (const auto made = nf4_.find({name, part.index}); made != nf4_.end()) return made->second;
    if (streams() && !nf4_file_) nf4_file_.emplace(CacheFolder());
    const StoredMatrix form = streams() ? nf4_file_->Add(Nf4Matrix(original).view())
                                        : resident_nf4_.emplace_back(original).view();
    ReleaseMapped({static_cast<const char*>(original.data), static_cast<size_t>(original.bytes())});
    return nf4_[{name, part.index}] = form;
  }

  std::vector<std::string> UnusedTensors() const override {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : tensors_) {
      if (used_.contains(name) || IsHarmless(name) || IsOfLentCache(name) ||
          (config_.tied_head && name == kHead))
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
    while (!of_used && HasText(module, ".")) {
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

  // Some files keep the keys' and values' weights of a layer that reads another's cache.
  bool IsOfLentCache(const std::string& name) const {
    if (!HasText(name, ".self_attn.k_") && !HasText(name, ".self_attn.v_")) return false;
    for (int layer = 0; layer < config_.layer_count(); ++layer) {
      if (config_.layers[layer].borrows() &&
          name.starts_with(StoredName(fmt::format("layers.{}.", layer))))
        return true;
    }
    return false;
  }

  [[noreturn]] void RefuseShape(const std::string& name, const RawTensor& tensor, int64_t rows,
                                int64_t cols, const TensorPart& part) const {
    if (part.transposed) std::swap(rows, cols);
    Refuse("{}: tensor {} has shape [{}], but config.json implies {}{} rows of {}{}", folder_,
           StoredName(name), fmt::join(tensor.shape, ", "),
           part.count > 1 ? fmt::format("{} times ", part.count) : "", rows, cols,
           tensor.elements == part.count * rows * cols
               ? "; another tool has laid it out in its own way, so use the original checkpoint"
               : "");
  }

  StoredMatrix Mxfp4(const std::string& name, int64_t rows, int64_t cols, const TensorPart& part) {
    const auto bytes = [&](const char* suffix, const std::vector<int64_t>& shape) {
      const RawTensor& tensor = Use(name + suffix);
      if (tensor.dtype != "U8" || tensor.shape != shape || cols % kMxfp4Block != 0) {
        Refuse("{}: tensor {} is {} of shape [{}], but config.json implies U8 of shape [{}]",
               folder_, StoredName(name + suffix), Quoted(tensor.dtype),
               fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
      }
      return tensor.bytes.data() + tensor.bytes.size() / part.count * part.index;
    };
    return {.encoding = Encoding::kMxfp4,
            .rows = rows,
            .cols = cols,
            .data = bytes("_blocks", {part.count, rows, cols / kMxfp4Block, kMxfp4Block / 2}),
            .scales = bytes("_scales", {part.count, rows, cols / kMxfp4Block}),
            .interleaved = part.interleaved};
  }

  // One scale for a tensor, for each of its parts, or for each block of a grid over each part.
  void AddFp8Scales(const std::string& name, const TensorPart& part, StoredMatrix& matrix) {
    const std::string own = name + "_scale_inv";
    const RawTensor& grid = Use(own);
    const int64_t count = grid.elements == 1 ? 1 : grid.elements / part.count;
    const int64_t across = count > 1 && grid.shape.size() > 1 ? grid.shape.back() : 1;
    const std::vector<int64_t>& stated = config_.fp8_block;
    const auto block = [&](int64_t size, int64_t blocks, size_t axis) {
      const int64_t own_size = axis < stated.size() ? stated[axis] : size;
      if ((size - 1) / own_size + 1 == blocks) return static_cast<int>(own_size);
      return static_cast<int>(blocks > 0 && size % blocks == 0 ? size / blocks : 1);
    };
    matrix.block_rows = block(matrix.rows, count / across, 0);
    matrix.block_cols = block(matrix.cols, across, 1);
    const bool flattened = grid.shape.size() < 2 && count != 1 && count != matrix.rows;
    // The grid of config.json's blocks, but with its rows and columns swapped.
    const bool swapped = stated.size() == 2 && across * across != count &&
                         (matrix.rows - 1) / stated[0] + 1 == across &&
                         ((matrix.cols - 1) / stated[1] + 1) * across == count;
    // The staging area counts on scales that are smaller than the codes.
    if (flattened || swapped || matrix.blocks() != count ||
        (grid.elements > 1 && count * part.count != grid.elements) || part.transposed ||
        (count > 1 && matrix.scale_bytes() > matrix.bytes()) ||
        EncodingOf(own, grid) == Encoding::kFp8) {
      Refuse("{}: tensor {} has shape [{}], which is no grid of scales over {} rows of {}", folder_,
             StoredName(own), fmt::join(grid.shape, ", "), matrix.rows, matrix.cols);
    }
    std::vector<float>& scales = fp8_scales_[own];
    const StoredMatrix stored{EncodingOf(own, grid), 1, grid.elements, grid.bytes.data()};
    while (std::ssize(scales) < grid.elements)
      scales.push_back(StoredWeight(stored, std::ssize(scales)));
    matrix.scales = &scales[grid.elements == 1 ? 0 : part.index * count];
  }

  bool streams() const { return file_bytes_ > kLargestResidentModel; }

  std::string StoredName(const std::string& name) const {
    return name == kHead ? name : prefix_ + name;
  }

  const RawTensor& Use(const std::string& name) {
    const auto entry = tensors_.find(StoredName(name));
    if (entry == tensors_.end()) Refuse("{}: tensor {} is missing", folder_, StoredName(name));
    used_.insert(entry->first);
    return entry->second;
  }

  Encoding EncodingOf(const std::string& name, const RawTensor& tensor) const {
    if (const std::optional<Encoding> encoding = EncodingOfDtype(tensor.dtype)) return *encoding;
    Refuse("{}: tensor {} has dtype {}; weights must be BF16, F16, F32 or F8_E4M3", folder_,
           StoredName(name), Quoted(tensor.dtype));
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
  RawTensors tensors_;  // By PlainName().
  std::set<std::string> used_;
  size_t file_bytes_ = 0;
  std::map<std::string, std::vector<float>> fp8_scales_;
  std::map<std::pair<std::string, int>, StoredMatrix> nf4_;  // Views of one of the next two.
  std::deque<Nf4Matrix> resident_nf4_;
  std::optional<Nf4File> nf4_file_;
};

}  // namespace

std::unique_ptr<WeightSource> OpenWeights(const fs::path& folder, Weights format,
                                          const RopeScaling& rope) {
  return std::make_unique<MappedWeights>(folder, format, rope);
}

}  // namespace kvlab
