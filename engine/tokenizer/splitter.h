#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace kvlab {

// A pre-tokenizer step: it cuts text before and after every match of a pattern.
class Splitter {
 public:
  // Makes a splitter from a regular expression in tokenizer.json. Regex engines differ in small
  // ways, so this returns nothing unless the pattern is that of a supported model. With
  // `matches_all`, it also returns nothing for a pattern whose matches need not cover the whole
  // text.
  static std::optional<Splitter> ForPattern(std::string_view pattern, bool matches_all = false);
  static Splitter Gpt2();
  static Splitter Digits(bool singly);
  // These cut only before, or only after, each occurrence of the character.
  static Splitter Before(std::string_view character);
  static Splitter After(std::string_view character);

  // Splits each of the UTF-8 `pieces` separately, and returns all the parts. No part is empty.
  std::vector<std::string_view> Split(const std::vector<std::string_view>& pieces) const;

 private:
  explicit Splitter(const std::string& pcre2_pattern);

  std::shared_ptr<pcre2_real_code_8> code_;
};

// Returns the patterns for Splitter::ForPattern() that the tokenizer family `name` uses, in the
// order in which they apply. `name` is deepseek, gpt2, llama3, o200k, qwen2, qwen35 or tekken.
std::vector<std::string_view> KnownSplitPatterns(std::string_view name);

}  // namespace kvlab
