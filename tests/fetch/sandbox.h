#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/base/error.h"
#include "common/base/files.h"

namespace kvlab {

// A test with a folder of its own, and environment variables that are put back afterwards.
class SandboxTest : public testing::Test {
 protected:
  SandboxTest() {
    std::string pattern = testing::TempDir() + "kvlab-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) Fail(ErrorKind::kInternal, "cannot create {}", pattern);
    folder = pattern;
  }

  ~SandboxTest() override {
    for (const auto& [name, value] : saved_) Apply(name, value);
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  // No value unsets it.
  void SetVariable(const std::string& name, const std::optional<std::string>& value) {
    saved_.try_emplace(name, Environment(name.c_str()));
    Apply(name, value);
  }

  std::filesystem::path folder;

 private:
  static void Apply(const std::string& name, const std::optional<std::string>& value) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  std::map<std::string, std::optional<std::string>> saved_;
};

// Expects an Error of that kind, whose message is one line and holds `words`.
inline void ExpectError(const std::function<void()>& action, const std::string& words,
                        ErrorKind kind = ErrorKind::kBadInput) {
  try {
    action();
    ADD_FAILURE() << "no error; expected one about: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    EXPECT_THAT(error.what(), testing::HasSubstr(words));
    EXPECT_THAT(error.what(), testing::Not(testing::HasSubstr("\n")));
  }
}

}  // namespace kvlab
