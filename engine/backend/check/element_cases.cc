#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "engine/backend/check/trial.h"
#include "engine/quant/half.h"

namespace kvlab {
namespace {

struct Size {
  int rows;
  int heads;
  int dim;
  int gap;

  int cols() const { return heads * dim; }
};

Matrix RandomRows(Trial& trial, const Size& size, float scale = 1, std::optional<Type> type = {}) {
  return trial.Random(size.rows, size.cols(), size.gap, scale, type);
}

void Decode(Trial& trial, const Size& size, Encoding encoding) {
  StoredMatrix weights{encoding, size.rows, size.cols()};
  const std::vector<float> values = trial.Values(weights.size());
  // Here `size.gap` is a byte offset, since a model file may store a tensor at any alignment.
  std::vector<uint8_t> bytes(size.gap + 4 * values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t half =
        encoding == Encoding::kF16 ? FloatToFp16(values[i] / 1000) : FloatToBf16(values[i]);
    if (encoding == Encoding::kF32) {
      std::memcpy(&bytes[size.gap + 4 * i], &values[i], 4);
    } else {
      std::memcpy(&bytes[size.gap + 2 * i], &half, 2);
    }
  }
  weights.data =
      static_cast<const uint8_t*>(trial.Stage(bytes.data(), size.gap + weights.bytes())) + size.gap;
  if (weights.quantized()) weights.scales = trial.Stage(values.data(), weights.scale_bytes());
  const Matrix out = trial.Blank(size.rows, size.cols(), 0);
  trial.backend().Decode(weights, out);
  trial.CompareMatrices({out});
}

void Convert(Trial& trial, const Size& size) {
  const Matrix x = RandomRows(trial, size);
  const Heads heads = AsHeads(x, size.heads);
  const Matrix stacked = trial.Blank(size.rows * size.heads, size.dim, size.gap, Type::kF32);
  const Heads wide = AsStackedHeads(stacked, size.heads);
  trial.backend().Convert(heads, 1, wide);
  trial.backend().Convert(wide, 1.25F, wide);
  trial.backend().Convert(wide, -3, heads);
  const Matrix copy = trial.Blank(size.rows * size.heads, size.dim, size.gap);
  trial.backend().Convert(heads, 1, AsStackedHeads(copy, size.heads));
  trial.CompareMatrices({stacked, x, copy});
}

void MatMul(Trial& trial, const Size& size, std::optional<Type> in, std::optional<Type> out_type) {
  const int outputs = size.dim + 8;
  const Matrix x = RandomRows(trial, size, 1, in);
  const Matrix w = trial.Random(outputs, size.cols(), 0, 0.1F, in);
  const Matrix out = trial.Blank(size.rows, outputs, size.gap, out_type);
  const Matrix sum = trial.Random(size.rows, outputs, size.gap, 1, out_type);
  trial.backend().MatMul(x, w, false, out);
  trial.backend().MatMul(x, w, true, sum);
  trial.CompareMatrices({out, sum});
}

void AddOuterProducts(Trial& trial, const Size& size, std::optional<Type> type) {
  const Heads y = AsHeads(RandomRows(trial, size, 1, type), size.heads);
  Heads column = AsHeads(trial.Random(size.rows, 1, 0, 1, type));
  column.heads = size.heads;
  column.head_stride = 0;
  for (const Heads& x : {y.Directions(0, (size.dim + 1) / 2), column}) {
    const Matrix sums = trial.Random(size.heads * x.dim, size.dim, size.gap, 1, Type::kF32);
    trial.backend().AddOuterProducts(x, y, AsStackedHeads(sums, size.heads));
    trial.CompareMatrices({sums});
  }
}

void AddBias(Trial& trial, const Size& size) {
  const Matrix x = RandomRows(trial, size);
  trial.backend().AddBias(trial.Array(trial.Values(size.cols())), x);
  trial.CompareMatrices({x});
}

void RmsNorm(Trial& trial, const Size& size) {
  const float* weight = trial.Array(trial.Values(size.dim));
  // Inputs scaled by 0.01 are small enough for epsilon to affect the result. With inputs scaled by
  // 1e25, the sum of squares overflows.
  for (const float scale : {1.0F, 0.01F, 1e25F}) {
    const Matrix x = RandomRows(trial, size, scale);
    const Heads heads = AsHeads(x, size.heads);
    const Matrix out = trial.Blank(size.rows, size.cols(), 0);
    trial.backend().RmsNorm(heads, weight, 1e-4F, AsHeads(out, size.heads));
    trial.backend().RmsNorm(heads, weight, 1e-4F, heads);
    trial.CompareMatrices({out, x});
  }
}

void AddRmsNorm(Trial& trial, const Size& size) {
  const Matrix sums = RandomRows(trial, size);
  trial.backend().AddRmsNorm(RandomRows(trial, size, 0.01F), trial.Array(trial.Values(size.cols())),
                             1e-4F, sums);
  trial.CompareMatrices({sums});
}

void Rope(Trial& trial, const Size& size) {
  for (const auto& [pairs, position] :
       {std::pair(size.dim / 2, 0), {size.dim / 8 + 1, 4'000'000}}) {
    std::vector<float> frequencies(pairs);
    for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(1e4F, -1.0F * i / pairs);
    const Matrix x = RandomRows(trial, size);
    trial.backend().Rope(trial.Array(frequencies), pairs, position, AsHeads(x, size.heads));
    trial.CompareMatrices({x});
  }
}

void Gate(Trial& trial, const Size& size) {
  for (const Activation activation :
       {Activation::kSigmoid, Activation::kSilu, Activation::kGelu, Activation::kClampedSilu}) {
    std::vector<float> gates = trial.Values(2 * size.rows * size.cols(), 3);
    gates[size.dim] = -200;
    gates[size.dim + 1] = 200;
    gates.back() = NAN;
    const Heads both = AsHeads(trial.Input(gates, 2 * size.cols(), size.gap), size.heads);
    const Matrix x = RandomRows(trial, size, activation == Activation::kClampedSilu ? 5 : 1);
    trial.backend().Gate(both.Directions(size.dim, size.dim), activation, AsHeads(x, size.heads));
    trial.CompareMatrices({x});
  }
}

void SoftCap(Trial& trial, const Size& size) {
  std::vector<float> values = trial.Values(size.rows * size.cols(), 20);
  values[0] = -1e4F;
  values[1] = 1e4F;
  values.back() = NAN;
  const Matrix x = trial.Input(values, size.cols(), size.gap, Type::kF32);
  trial.backend().SoftCap(30, x);
  trial.CompareMatrices({x});
}

void CausalConv(Trial& trial, const Size& size) {
  for (const int taps : {1, 4}) {
    const Matrix x = trial.Random(size.rows + taps - 1, size.cols(), size.gap);
    const Matrix out = trial.Blank(size.rows, size.cols(), size.gap);
    trial.backend().CausalConv(x, trial.Array(trial.Values(taps * size.cols())), out);
    trial.CompareMatrices({out});
  }
}

void AddSquaredError(Trial& trial, const Size& size) {
  double* sums = trial.Array(std::vector<double>{1, 2});
  const auto stacked = [&] {
    return AsStackedHeads(trial.Random(size.rows * size.heads, size.dim, 0, 1, Type::kF32),
                          size.heads);
  };
  for (const std::optional<Type> type : {std::optional<Type>(), std::optional(Type::kF32)}) {
    const Heads x = AsHeads(RandomRows(trial, size, 1, type), size.heads);
    trial.backend().AddSquaredError(x, stacked(), sums);
  }
  const Heads x = stacked();
  trial.backend().AddSquaredError(x, AsHeads(RandomRows(trial, size), size.heads), sums);
  trial.Compare({1, DownloadAll(trial.backend(), sums, 2)});
}

void FlagBeyond(Trial& trial, const Size& size) {
  for (const auto& [last, before] : {std::pair(0x1p126F, 0),
                                     {-0x1p127F, 0},
                                     {1.0F, 1},
                                     {NAN, 0},
                                     {INFINITY, 0},
                                     {-INFINITY, 0}}) {
    std::vector<float> values = trial.Values(size.rows * size.cols());
    values.back() = last;
    int32_t* flag = trial.Array(std::vector<int32_t>{before});
    trial.backend().FlagBeyond(trial.Input(values, size.cols(), size.gap), 0x1p126F, flag);
    trial.Compare({1, {1.0 * DownloadAll(trial.backend(), flag, 1)[0]}});
  }
}

int Vocabulary(const Size& size) { return 2 * size.cols() + 1; }

// Passes [size.rows, Vocabulary(size)] logits to ScoreLogits() in three slices of the vocabulary.
std::vector<TokenScore> Score(Trial& trial, const Size& size, const std::vector<float>& reference,
                              const std::vector<float>& arm, const std::vector<int32_t>& true_ids) {
  const int vocab = Vocabulary(size);
  const Matrix first = trial.Input(reference, vocab, size.gap, Type::kF32);
  const Matrix second = trial.Input(arm, vocab, size.gap, Type::kF32);
  const int32_t* ids = trial.Array(true_ids);
  TokenScore* scores = trial.Array(std::vector<TokenScore>(size.rows));
  for (int id = 0; id < vocab; id += size.cols()) {
    const int count = std::min(size.cols(), vocab - id);
    trial.backend().ScoreLogits(first.Cols(id, count), second.Cols(id, count), id, ids, scores);
  }
  return DownloadAll(trial.backend(), scores, size.rows);
}

void ScoreLogits(Trial& trial, const Size& size) {
  const int vocab = Vocabulary(size);
  std::vector<float> reference = trial.Values(size.rows * vocab, 4);
  std::vector<float> arm = trial.Values(size.rows * vocab, 0.5F);
  std::vector<int32_t> true_ids(size.rows);
  for (int row = 0; row < size.rows; ++row) {
    true_ids[row] = (row * 37 + vocab - 1) % vocab;
    // Several ids share the largest logit, to test tie-breaking within one call and across calls.
    for (const int id : {row % vocab, vocab / 3, vocab - 1}) reference[row * vocab + id] = 17;
  }
  for (size_t i = 0; i < arm.size(); ++i) arm[i] += reference[i] + 200;
  if (size.rows > 1) arm[vocab + 1] = NAN;

  for (const TokenScore& score : Score(trial, size, reference, arm, true_ids)) {
    trial.Compare({2, {score.Kl(), 0.1}});
    if (std::isnan(score.Kl())) {
      trial.Compare({1, {0, 0, 0, 0}});
    } else {
      trial.Compare({1,
                     {score.reference.TrueLogProb(), score.arm.TrueLogProb(),
                      1.0 * score.reference.best, 1.0 * score.arm.best}});
    }
  }
}

// Checks that KLs as small as 1e-8 have a small relative error, and that equal logits give 0.
void SmallKl(Trial& trial, const Size& size) {
  const int count = size.rows * Vocabulary(size);
  const std::vector<float> reference = trial.Values(count, 2);
  for (const auto& [noise, shift] : {std::pair(0.0F, 0.0F), {2e-4F, 0}, {0.01F, 30}, {0.3F, -1}}) {
    std::vector<float> arm = trial.Values(count);
    for (int i = 0; i < count; ++i) arm[i] = reference[i] + noise * arm[i] + shift;
    for (const TokenScore& score :
         Score(trial, size, reference, arm, std::vector<int32_t>(size.rows))) {
      trial.Compare({1, {score.Kl()}});
    }
  }
}

// The reference and the arm both give probability 0 to the first size.cols() ids and every seventh.
void ZeroProbabilities(Trial& trial, const Size& size) {
  const int vocab = Vocabulary(size);
  std::vector<float> reference = trial.Values(size.rows * vocab, 2);
  std::vector<float> arm = trial.Values(size.rows * vocab, 2);
  for (size_t i = 0; i < arm.size(); ++i) {
    const auto id = static_cast<int>(i % vocab);
    if (id < size.cols() || id % 7 == 0) reference[i] = arm[i] = -INFINITY;
  }
  const std::vector<int32_t> true_ids(size.rows, size.cols() + 1);
  for (const TokenScore& score : Score(trial, size, reference, arm, true_ids)) {
    trial.Compare({1, {score.Kl(), score.arm.TrueLogProb(), 1.0 * score.arm.best}});
  }
}

// A non-finite logit must make KL non-finite, unless it is -infinity in both reference and arm.
void NonFiniteLogit(Trial& trial, const Size& size) {
  for (const float logit : {NAN, INFINITY, -INFINITY, -1e30F}) {
    std::vector<float> reference = trial.Values(3 * Vocabulary(size));
    std::vector<float> arm = reference;
    reference[1] = arm[Vocabulary(size) + 1] = logit;
    reference[2 * Vocabulary(size) + 1] = arm[2 * Vocabulary(size) + 1] = logit;
    for (const TokenScore& score :
         Score(trial, {3, size.heads, size.dim, size.gap}, reference, arm, {0, 0, 0})) {
      trial.Compare({1, {std::isfinite(score.Kl()) ? 1.0 : 0.0}});
    }
  }
}

}  // namespace

void AddElementCases(std::vector<OperationCase>& cases) {
  using enum Accuracy;
  const auto add = [&](const char* operation, const Size& size, Accuracy accuracy, auto run,
                       const char* note = "", auto... more) {
    const std::string variant = fmt::format("{}x{}x{}{}", size.rows, size.heads, size.dim, note);
    AddCase(cases, operation, variant, accuracy, run, size, more...);
  };
  const auto add_decoding = [&](const Size& size) {
    add("Decode", size, kRounded, Decode, " f32", Encoding::kF32);
    add("Decode", size, kRounded, Decode, " f16", Encoding::kF16);
    add("Decode", size, kExact, Decode, " bf16", Encoding::kBf16);
    add("Decode", size, kExact, Decode, " nf4", Encoding::kNf4);
  };
  // These weights start at an aligned address, but their count leaves the last 16-byte load and the
  // last NF4 block incomplete.
  add_decoding({7, 1, 331, 16});
  // Each size is {rows, heads, dim, padding}. On CUDA, the first puts many vectors in one warp, the
  // second spreads a vector over two warps, and the third is as wide as the widest models.
  for (const Size size : {Size{47, 3, 8, 0}, {3, 1, 512, 8}, {2, 1, 8192, 0}}) {
    add("RmsNorm", size, kRounded, RmsNorm);
  }
  const Size long_rows{2, 1, 1160, 8};  // Each CUDA thread needs several loads to cover such a row.
  add("Convert", long_rows, kRounded, Convert);
  add("AddBias", long_rows, kRounded, AddBias);
  add("Gate", long_rows, kRounded, Gate);
  add("FlagBeyond", long_rows, kExact, FlagBeyond);
  // This case has more rows than the CUDA kernel has thread blocks.
  add("AddSquaredError", {515, 1, 65, 0}, kFp32, AddSquaredError);
  const Size wide{3, 1, 4500, 1};  // A CUDA thread block cannot hold this many logits at once.
  add("ScoreLogits", wide, kFp32, ScoreLogits);
  add("ScoreLogits", wide, kFp32, SmallKl, " small KL");
  add("ScoreLogits", {3, 1, 40, 0}, kExact, NonFiniteLogit, " not finite");
  add("ScoreLogits", {3, 1, 43, 0}, kFp32, ZeroProbabilities, " probabilities of 0");

  for (const Size size : {Size{1, 1, 6, 0}, {5, 3, 33, 1}, {37, 2, 128, 8}, {3, 1, 1030, 3}}) {
    add_decoding(size);
    add("Convert", size, kRounded, Convert);
    add("MatMul", size, kRounded, MatMul, "", std::nullopt, std::nullopt);
    add("MatMul", size, kFp32, MatMul, " into fp32", std::nullopt, Type::kF32);
    add("MatMul", size, kFp32, MatMul, " in fp32", Type::kF32, Type::kF32);
    add("AddOuterProducts", size, kFp32, AddOuterProducts, "", std::nullopt);
    add("AddOuterProducts", size, kFp32, AddOuterProducts, " in fp32", Type::kF32);
    add("AddBias", size, kRounded, AddBias);
    add("RmsNorm", size, kRounded, RmsNorm);
    add("AddRmsNorm", size, kRounded, AddRmsNorm);
    add("Rope", size, kRounded, Rope);
    add("Gate", size, kRounded, Gate);
    add("SoftCap", size, kFp32, SoftCap);
    add("CausalConv", size, kRounded, CausalConv);
    add("AddSquaredError", size, kFp32, AddSquaredError);
    add("FlagBeyond", size, kExact, FlagBeyond);
    add("ScoreLogits", size, kFp32, ScoreLogits);
  }
}

}  // namespace kvlab
