// Generates needle-in-a-haystack samples, which hide facts between the sentences of a text and then
// ask for them. The variants come from the RULER benchmark (Hsieh et al., 2024). The facts of a
// sample are drawn from the seed and the sample's number, so other samples do not affect them.
#include <algorithm>
#include <array>
#include <numeric>

#include "common/base/split_mix.h"
#include "common/experiment/sample_label.h"
#include "engine/eval/answered_samples.h"

namespace kvlab {
namespace {

constexpr std::array kQualities{
    "amber",   "brave",  "calm",   "dusty",   "eager", "frozen", "gentle", "hollow",
    "idle",    "jolly",  "keen",   "lonely",  "muddy", "narrow", "olive",  "proud",
    "quiet",   "rusty",  "silver", "tiny",    "upper", "velvet", "wild",   "yellow",
    "ancient", "bitter", "clever", "distant", "empty", "fierce", "golden", "humble"};
constexpr std::array kThings{
    "anchor", "badger", "candle", "dolphin", "engine",   "falcon",  "garden",  "harbor",
    "island", "jacket", "kettle", "lantern", "meadow",   "napkin",  "orchard", "pebble",
    "quilt",  "rabbit", "saddle", "tunnel",  "umbrella", "violin",  "walnut",  "yacht",
    "apron",  "bucket", "castle", "drum",    "eagle",    "feather", "glacier", "hammer"};
static_assert(kQualities.size() * kThings.size() == kMostFacts);

constexpr std::string_view kOpening = "Some pass codes are hidden in this text. Remember them.\n\n";
constexpr std::string_view kClosing = "\n\nHere are the pass codes from the text above.";

// Random numbers that are the same on every platform, unlike those of std's distributions.
class Draws {
 public:
  explicit Draws(uint64_t state) : state_(state) {}

  int64_t Below(int64_t count) {
    return static_cast<int64_t>(SplitMix64(state_ += kSplitMixStep) % count);
  }
  double Share() { return static_cast<double>(Below(1 << 30)) / (1 << 30); }

  std::vector<int> Order(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int i = count - 1; i > 0; --i) std::swap(order[i], order[Below(i + 1)]);
    return order;
  }

 private:
  uint64_t state_;
};

struct Fact {
  std::string text;
  double depth = 0;
  int question = -1;  // The index of the question that it answers, if any.
};

struct Question {
  std::string prompt;
  std::string answer;
};

struct Quiz {
  std::vector<Fact> facts;  // Sorted by `depth`, the relative position in the context.
  std::vector<Question> questions;
};

std::string DrawValue(NeedleValues kind, Draws& draws) {
  if (kind == NeedleValues::kNumber) return std::to_string(1'000'000 + draws.Below(9'000'000));
  std::string uuid = "xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx";
  for (char& digit : uuid) {
    if (digit == 'x') digit = "0123456789abcdef"[draws.Below(16)];
  }
  return uuid;
}

// Draws a sample's facts and questions. The context is divided into one equal slice per question,
// and each answer is placed in a different slice. In a multi-hop question, each fact that links to
// the answer is placed later than the fact that it refers to.
Quiz DrawQuiz(const Needles& needles, Draws draws) {
  const std::vector<int> keys = draws.Order(kMostFacts);
  const std::vector<int> slices = draws.Order(needles.questions);
  Quiz quiz;
  const auto next_code = [&] {
    const int key = keys[quiz.facts.size()];
    return fmt::format("pass code of the {} {}", kQualities[key % kQualities.size()],
                       kThings[key / kQualities.size()]);
  };
  for (int i = 0; i < needles.questions + needles.distractors; ++i) {
    const bool asked = i < needles.questions;
    const std::string value = DrawValue(needles.values, draws);
    double depth = asked ? (slices[i] + draws.Share()) / needles.questions : draws.Share();
    std::string code = next_code();
    quiz.facts.push_back({fmt::format(" The {} is {}.", code, value), depth, asked ? i : -1});
    for (int hop = 0; asked && hop < needles.hops; ++hop) {
      depth += (1 - depth) * draws.Share() / (needles.hops - hop);
      const std::string earlier = std::exchange(code, next_code());
      quiz.facts.push_back({fmt::format(" The {} equals the {}.", code, earlier), depth});
    }
    if (asked)
      quiz.questions.push_back(
          {fmt::format("{}\nThe {} is", i == 0 ? kClosing : ".", code), " " + value});
  }
  std::ranges::stable_sort(quiz.facts, {}, &Fact::depth);
  return quiz;
}

class NeedleWriter {
 public:
  NeedleWriter(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared)
      : experiment_(job.experiment), tokenizer_(tokenizer), prepared_(prepared) {
    const Spans& spans = experiment_.spans;
    Tokens tokens = EncodeWithin(tokenizer, job.text);
    const int64_t longest = std::ranges::max(spans.contexts);
    if (std::ssize(tokens.ids) < longest) {
      Refuse(
          "the text {} has {} tokens, but its needles need {}; give a longer text or a smaller "
          "--context",
          experiment_.text.source, tokens.ids.size(), longest);
    }
    hay_ = std::min({std::ssize(tokens.ids), longest * std::ssize(spans.ends), kMostHay});
    tokens.offsets.push_back(std::ssize(job.text));
    const int64_t bytes = tokens.offsets[hay_];
    tokens.ids.resize(hay_);
    tokens.offsets.resize(hay_);
    AppendPart(job.text.substr(0, bytes), tokens, prepared);
  }

  Sample Write(const SampleLabel& label) {
    const Needles& needles = *experiment_.needles();
    Quiz quiz = DrawQuiz(needles, Draws(SplitMix64(SplitMix64(needles.seed) + label.span_end)));
    Sample sample{.label = label, .questions_from = label.context};
    if (prepared_.bos) sample.parts.push_back(AppendBos(prepared_));
    sample.parts.push_back(AppendPart(kOpening, tokenizer_.Encode(kOpening), prepared_));
    const std::vector<double> depths = Hide(quiz, sample);
    for (size_t i = 0; i < quiz.questions.size(); ++i) {
      const auto& [prompt, answer] = quiz.questions[i];
      const std::string text = prompt + answer;
      const Tokens tokens = EncodeWithin(tokenizer_, text);
      const SamplePart both = AppendPart(text, tokens, prepared_);
      const int64_t first = both.begin + FirstTokenFrom(tokens, text, std::ssize(prompt));
      sample.parts.push_back({both.begin, first});
      sample.parts.push_back({first, both.end, /*scored=*/true, depths[i]});
    }
    return sample;
  }

 private:
  SamplePart Append(std::string_view text) {
    return AppendPart(text, EncodeWithin(tokenizer_, text), prepared_);
  }

  bool StartsSentence(int64_t token) const {
    const std::string& text = prepared_.text;
    const int64_t at = prepared_.offsets[token];
    return at > 0 && (text[at - 1] == '\n' ||
                      (std::string_view(".!?").find(text[at - 1]) != std::string::npos &&
                       (text[at] == ' ' || text[at] == '\n')));
  }

  // Returns the nearest start of a sentence to `token` within [first, end], or `token` itself if
  // there is none close by.
  int64_t NearestBreak(int64_t token, int64_t first, int64_t end) const {
    constexpr int64_t kReach = 64;
    for (int64_t gap = 0; gap <= kReach; ++gap) {
      for (const int64_t other : {token - gap, token + gap}) {
        if (other >= first && other <= end && StartsSentence(other)) return other;
      }
    }
    return token;
  }

  // Fills the sample's context with filler text, and inserts the facts. Returns the position of
  // each question's answer, as a fraction of the context.
  std::vector<double> Hide(const Quiz& quiz, Sample& sample) {
    const int64_t context = sample.label.context;
    int64_t length = sample.length();
    int64_t room = context - length;
    std::vector<SamplePart> facts;
    for (const Fact& fact : quiz.facts) {
      const SamplePart& part = facts.emplace_back(Append(fact.text));
      room -= part.end - part.begin;
    }
    if (room < 0) {
      Refuse("the {} facts that [needles] inserts take {} tokens, but the context has only {}",
             facts.size(), context - room, context);
    }
    // If the text is too short for all the samples, it is used again from its start.
    const int64_t first = (sample.label.span_end - 1) % (hay_ / context) * context;
    int64_t next = first;
    std::vector<double> depths(quiz.questions.size());
    for (size_t i = 0; i < facts.size(); ++i) {
      const Fact& fact = quiz.facts[i];
      const int64_t wanted = first + static_cast<int64_t>(fact.depth * static_cast<double>(room));
      const int64_t place = NearestBreak(std::max(wanted, next), next, first + room);
      sample.parts.insert(sample.parts.end(), {{next, place}, facts[i]});
      length += place - next;
      next = place;
      if (fact.question >= 0)
        depths[fact.question] = static_cast<double>(length) / static_cast<double>(context);
      length += facts[i].end - facts[i].begin;
    }
    sample.parts.push_back({next, first + room});
    return depths;
  }

  const Experiment& experiment_;
  const Tokenizer& tokenizer_;
  Prepared& prepared_;
  int64_t hay_ = 0;  // The number of tokens of filler text, which come first in `prepared_.tokens`.
};

}  // namespace

void PrepareNeedles(const PrepareJob& job, const Tokenizer& tokenizer, Prepared& prepared) {
  NeedleWriter writer(job, tokenizer, prepared);
  std::vector<SampleLabel> labels = LabelsOf(job.experiment.spans);
  std::ranges::sort(labels);
  for (const SampleLabel& label : labels) prepared.samples.push_back(writer.Write(label));
}

}  // namespace kvlab
