#include "engine/script/script_host.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <random>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/base/npy.h"
#include "common/job/scripts.h"
#include "engine/quant/grids/signed.h"
#include "tests/test_python.h"

namespace kvlab {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

// Empty if there is none.
const std::string& Python() {
  static const std::string python = TestPython().value_or("");
  return python;
}

// A script whose `quantize` has this body from line 4 on.
std::string Body(const std::string& body, const std::string& after = "") {
  return "import ctypes, os, random, signal, subprocess, sys, time\nimport numpy as np\n"
         "def quantize(x, info):\n " +
         body + "\n" + after;
}

template <typename Work>
Error ErrorOf(Work work) {
  try {
    work();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorKind::kInternal, "no error"};
}

bool EndsSoon(int pid) {
  for (int i = 0; i < 3000; ++i, usleep(10'000)) {
    std::string stat;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat);
    if (stat.empty() || stat.find(") Z") != std::string::npos) return true;
  }
  return false;
}

class ScriptHostTest : public ::testing::Test {
 protected:
  ScriptHostTest() { Resize(256, 64); }

  void SetUp() override {
    if (Python().empty()) GTEST_SKIP() << kNoTestPython;
  }

  void Resize(int64_t tokens, int64_t head_dim) {
    tokens_ = tokens;
    x.resize(2 * tokens * head_dim);
    std::mt19937 generator(1);
    std::normal_distribution<float> normal;
    std::ranges::generate(x, [&] { return normal(generator); });
    x[0] = 9;  // As an attention sink: the span's peak lies in every prefix.
  }

  ScriptCall Call(const std::string& source) {
    script_ = {Sha256(source), "idea.py", source};
    return {.script = script_,
            .codec = codec,
            .layer = 3,
            .kv_heads = 2,
            .tokens = tokens_,
            .head_dim = std::ssize(x) / 2 / tokens_,
            .heads = 4,
            .hidden = 5,
            .x = [this](std::span<float> to) { std::ranges::copy(x, to.begin()); },
            .keys = [this](std::span<float> to) { std::ranges::fill(to, 2), ++fills; },
            .w_o = [this](std::span<float> to) { std::ranges::fill(to, 3), ++fills; }};
  }

  Quantized Quantize(const std::string& source, int64_t block = 0) {
    return host->Quantize(Call(source), tables, block);
  }

  std::vector<float> Values(const Quantized& result) const {
    return {result.decoded.get(), result.decoded.get() + x.size()};
  }

  Error FaultOf(const std::string& source, int64_t block = 0) {
    return ErrorOf([&] { Quantize(source, block); });
  }

  std::vector<float> x;
  Codec codec;
  std::vector<ScriptTable> tables;
  int fills = 0;
  std::function<void()> keep_alive = [] {};
  std::optional<ScriptHost> host{std::in_place, Python(), [this] { keep_alive(); }};

 private:
  int64_t tokens_ = 0;
  Script script_;
};

TEST_F(ScriptHostTest, TheExampleIsTheSignedGrid) {
  const std::string source = ReadFile(KVLAB_SOURCE_DIR "/examples/signed_grid.py");
  for (const auto& [dim, bits] : {std::pair(64, 4), std::pair(80, 3), std::pair(7, 1)}) {
    Resize(50, dim);
    std::fill_n(&x[dim], dim, 0);
    x[2 * dim] = 1e7;
    x[3 * dim] = -(x[3 * dim + 1] = 5);
    codec.options = fmt::format(R"({{"bits":{},"group":32}})", bits);
    const int groups = (dim + 31) / 32;
    std::vector<float> expected;
    for (const float* row = x.data(); row < x.data() + x.size(); row += dim) {
      for (int i = 0; i < groups; ++i) {
        const std::span group(row + dim * i / groups, row + dim * (i + 1) / groups);
        const float peak = std::ranges::max(group, {}, [](float v) { return std::abs(v); });
        const SignedGrid grid(RoundToFp16(peak / -(1 << (bits - 1))), bits);
        for (const float value : group) expected.push_back(grid.RoundTrip(value));
      }
    }
    const Quantized result = Quantize(source, 1);
    EXPECT_EQ(Values(result), expected) << dim;
    EXPECT_DOUBLE_EQ(result.bits, bits + 16.0 * groups / dim);
    EXPECT_FALSE(result.looks_ahead);
  }
}

TEST_F(ScriptHostTest, TakesAnyFormOfArrayAndLeavesEarlierResultsAlone) {
  const Quantized first = Quantize(Body("x[:] = 7; return x, 0"));
  const std::string tensor =
      "class T:\n dtype = 'torch.float32'\n def __init__(s, a): s.a = a\n"
      " detach = cpu = lambda s: s\n numpy = lambda s: s.a\n";
  for (const char* body :
       {"print('{}'); return x, 4", "return x[:], np.float16(4)", "return [x.astype('f8'), 4.0]",
        "return np.asfortranarray(x), np.int64(4)", "return T(x), T(np.array(4))"}) {
    const Quantized result = Quantize(Body(body, tensor));
    EXPECT_EQ(Values(result), x) << body;
    EXPECT_EQ(result.bits, 4) << body;
  }
  EXPECT_EQ(Quantize(Body("return x.astype('f2'), 16")).decoded.get()[1], RoundToFp16(x[1]));
  EXPECT_EQ(Values(first), std::vector<float>(x.size(), 7));
  EXPECT_EQ(fills, 0);
}

TEST_F(ScriptHostTest, InfoHoldsTheCallAndWhatFitReturned) {
  codec.options = R"({"a":[1,"b"]})";
  const std::string source = Body(
      "assert (info.layer, info.side, info.options) == (3, 'values', {'a': [1, 'b']})\n"
      " assert info.keys.shape == x.shape and info.w_o.shape == (5, 256)\n"
      " assert info.tables['n-1'].dtype == np.int8 and __name__ != '__main__'\n"
      " return x, D(info.keys[0, 0, 0] + info.w_o[-1, -1] + info.tables['a_b'].sum()).v",
      "import dataclasses\n@dataclasses.dataclass\nclass D:\n v: 'float'\n"
      "def fit(x, info): return {'a_b': np.ones((2, 3), 'f4'), 'n-1': np.int8(1)}");
  tables = host->Fit(Call(source));
  ASSERT_EQ(tables.size(), 2);
  EXPECT_EQ(DecodeNpy(tables[0].npy).shape, (std::vector<int64_t>{2, 3}));
  EXPECT_EQ(Quantize(source, 1).bits, 11);
  EXPECT_EQ(fills, 2);
  EXPECT_TRUE(host->Fit(Call(Body("pass"))).empty());
}

TEST_F(ScriptHostTest, EachScriptIsLoadedOnceAndRandomDrawsRepeat) {
  const std::string counter = Body("calls.append(1); return x, len(calls)", "calls = []\n");
  EXPECT_EQ(Quantize(counter, 1).bits, 1);
  EXPECT_EQ(Quantize(counter + "# Another.").bits, 1);
  EXPECT_EQ(Quantize(counter).bits, 2);
  codec.options = R"({"other":1})";
  EXPECT_EQ(Quantize(counter).bits, 1);
  const std::string draws = Body("return x, np.random.rand() + random.random() + hash('a') % 9");
  const double first = Quantize(draws).bits;
  host.emplace(Python(), keep_alive);
  EXPECT_EQ(Quantize(draws).bits, first);
  ScriptCall keys = Call(draws);
  keys.side = Side::kKeys;
  EXPECT_NE(host->Quantize(keys, {}, 0).bits, first);
}

TEST_F(ScriptHostTest, EachFaultIsOneLineAndTheNextCallWorks) {
  struct Case {
    std::string source, message, detail;
  };
  for (const Case& fault : std::vector<Case>{
           {Body("raise ValueError('a\\nb\\udc80')"), "raised ValueError: a", "    raise Value"},
           {Body("return x[:, 1:], 4"), "shape (2, 255, 64), not (2, 256, 64)"},
           {Body("return x"), "ndarray, not the pair"},
           {Body("return x * 1j, 4"), "complex64"},
           {Body("x[1, 2, 3] = np.nan; return x, 4"), "the first at [1, 2, 3]"},
           {Body("return x.astype('f8') * 1e300, 4"), "infinite as float32"},
           {Body("return x, np.nan"), "nan as its bits"},
           {Body("return x, 65"), "65 as its bits"},
           {Body("return x, '4'"), "'4' as its bits"},
           {"", "no function quantize"},
           {"\ndef quantize(:\n", "SyntaxError", "line 2\n    def quantize(:"},
           {"import no_such_torch", "KVLAB_PYTHON", "import no_such_torch"},
           {Body("info.tables['a']", "def fit(x, info): pass"), "[calibration]", "KeyError"},
           {Body("sys.exit(0)"), "SystemExit", "sys.exit(0)"},
           {Body("os.write(2, b'bye\\xff'); os._exit(3)"), "exited with status 3", "bye"},
           {Body("ctypes.string_at(0)"), "crashed", "line 4 in quantize\n    ctypes.string_at"}}) {
    const Error error = FaultOf(fault.source);
    const bool of_rig = fault.source.starts_with("import no_such");
    EXPECT_EQ(error.kind(), of_rig ? ErrorKind::kScriptNotHere : ErrorKind::kBadInput)
        << error.what();
    EXPECT_THAT(error.what(), AllOf(StartsWith("idea.py, layer 3 values: "),
                                    HasSubstr(fault.message), Not(HasSubstr("\n"))));
    EXPECT_THAT(error.detail(),
                AllOf(HasSubstr(fault.detail), Not(HasSubstr("<kvlab>")), Not(HasSubstr("\xff"))));
  }
  EXPECT_EQ(Values(Quantize(Body("return x, 4"))), x);
}

TEST_F(ScriptHostTest, FitIsChecked) {
  for (const auto& [result, message] : {std::pair("[x]", "list, not a dict"),
                                        {"{'../a': x}", "key '../a'"},
                                        {"{'': x}", "key ''"},
                                        {"{'a': None}", "Python objects"},
                                        {"dict.fromkeys('ab', np.zeros(5 << 20))", "64 MiB"},
                                        {"1 / 0", "fit raised ZeroDivisionError"}}) {
    const std::string source = Body("pass", std::string("def fit(x, info): return ") + result);
    EXPECT_THAT(ErrorOf([&] { host->Fit(Call(source)); }).what(), HasSubstr(message));
  }
}

TEST_F(ScriptHostTest, AFitThatTheTextHidesIsAFault) {
  EXPECT_THAT(FaultOf(Body("return x, 4", "globals()['fit'] = quantize")).what(),
              HasSubstr("write `def fit`"));
}

TEST(MayDefineFit, LooksOnlyAtCode) {
  for (const char* source :
       {"def fit(x, info): ...", "a = '#'; fit = a", "from a import  *",
        "from a import (\n b as fit)", "'''it's'''\nfit = '\\''", "# '\nfit"}) {
    EXPECT_TRUE(MayDefineFit({.source = source})) << source;
  }
  for (const char* source : {"# We could fit a scale.", "\"\"\"A\n\"fit\"\n\"\"\"", "'\\' fit'",
                             "model.fit(x); refit = fit_2 * 3", "'''fit\\"}) {
    EXPECT_FALSE(MayDefineFit({.source = source})) << source;
  }
}

TEST_F(ScriptHostTest, AHangEndsWithWhereItStood) {
  codec.timeout = 1;
  for (const std::string& source : {Body("while True: pass"), std::string("while True: pass")}) {
    const Error error = FaultOf(source);
    EXPECT_THAT(error.what(), HasSubstr("no answer in 1 s"));
    EXPECT_THAT(error.detail(), HasSubstr("    while True: pass"));
  }
}

TEST_F(ScriptHostTest, ARigsShutdownIsNotTheScriptsFault) {
  EXPECT_EQ(FaultOf(Body("signal.raise_signal(signal.SIGTERM)")).kind(), ErrorKind::kUnavailable);
}

TEST_F(ScriptHostTest, NoPythonOrNoNumpyIsNotHere) {
  for (const char* python : {"no-such-python", "false"}) {
    const Error error = ErrorOf([&] { ScriptHost(python, keep_alive).Fit(Call("")); });
    EXPECT_EQ(error.kind(), ErrorKind::kNotHere);
    EXPECT_THAT(error.what(), AllOf(HasSubstr(python), HasSubstr("numpy")));
  }
}

TEST_F(ScriptHostTest, TheChildInheritsNoTokenDescriptorOrBlockedSignal) {
  setenv("KVLAB_TOKEN", "a", 1);
  setenv("HF_TOKEN", "b", 1);
  const int leaked = fcntl(STDERR_FILENO, F_DUPFD, 100);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  host.emplace(Python(), keep_alive);
  pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
  close(leaked);
  EXPECT_NO_THROW(Quantize(
      Body("assert not {'KVLAB_TOKEN', 'HF_TOKEN'} & set(os.environ) and '' not in sys.path\n"
           " assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])\n"
           " assert max(map(int, os.listdir('/proc/self/fd'))) < 10\n return x, 1")));
}

constexpr const char* kParent =
    "x[0, 0, :2] = os.getpid(), subprocess.Popen(['sleep', '100']).pid; return x, 1";

TEST_F(ScriptHostTest, CancellingKillsTheScriptAndItsChildren) {
  const Quantized pids = Quantize(Body(kParent));
  keep_alive = [calls = 0]() mutable {
    if (++calls == 3) Fail(ErrorKind::kCancelled, "cancelled");
  };
  EXPECT_EQ(FaultOf(Body("time.sleep(100)")).kind(), ErrorKind::kCancelled);
  EXPECT_TRUE(EndsSoon(Values(pids)[0]));
  EXPECT_TRUE(EndsSoon(Values(pids)[1]));
}

TEST_F(ScriptHostTest, TheyDieWithAKilledWorker) {
  host.reset();
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  float pids[2] = {};
  const pid_t worker = fork();
  if (worker == 0) {
    host.emplace(Python(), [this] { keep_alive(); });
    if (write(ends[1], Quantize(Body(kParent)).decoded.get(), sizeof(pids)) < 0) _exit(1);
    keep_alive = [calls = 0]() mutable {
      if (++calls == 3) raise(SIGKILL);
    };
    FaultOf(Body("time.sleep(100)"));
    _exit(1);
  }
  close(ends[1]);
  ASSERT_EQ(read(ends[0], pids, sizeof(pids)), sizeof(pids));
  close(ends[0]);
  waitpid(worker, nullptr, 0);
  EXPECT_TRUE(EndsSoon(pids[0]));
  EXPECT_TRUE(EndsSoon(pids[1]));
}

constexpr const char* kBlocks =
    "for t in range(0, x.shape[1], 32): x[:, t:t + 32] -= x[:, t:t + 32].mean(1, keepdims=True)\n"
    " return x, 4";

TEST_F(ScriptHostTest, CheatsLookAhead) {
  for (const char* body :
       {"m = x.mean(1, keepdims=True); return np.rint(x - m) + m, 4",
        "d = abs(x).max() / 8; x /= d; return np.rint(x) * d, 4",
        "return np.rint(x) + 0.01 * np.roll(x, -1, 1), 4", "return x * info.keys.max(), 4", kBlocks,
        "x[:, :-1] = np.rint(x[:, :-1]); return x, 4",
        "y = np.rint(x); y[:, -16:] = np.rint(2 * x[:, -16:]) / 2; return y, 4"}) {
    EXPECT_TRUE(Quantize(Body(body), 1).looks_ahead) << body;
  }
  EXPECT_TRUE(Quantize(Body(kBlocks), 16).looks_ahead);
}

TEST_F(ScriptHostTest, CheatsInAnyPartOfTheSpanLookAhead) {
  const auto within = [](const char* tokens) {
    return Body(fmt::format("x[:, {0}] /= abs(x[:, {0}]).max(initial=1); return x, 4", tokens));
  };
  EXPECT_TRUE(Quantize(within("128:"), 1).looks_ahead);
  for (const char* tokens : {":8", "8:40", "100:130", "200:240"}) {
    bool marked = false;
    for (int call = 0; call < 24; ++call) marked |= Quantize(within(tokens), 1).looks_ahead;
    EXPECT_TRUE(marked) << tokens;
  }
}

TEST_F(ScriptHostTest, CheatsOfLaterCallsLookAhead) {
  // One counts its calls, and one hands a scale on from a call that left its values alone.
  for (const char* body :
       {"seen.append(1); d = abs(x).max() if seen[1:] else 1; return np.rint(x / d) * d, 4",
        "seen.append(abs(x).max()); return np.rint(x / seen[0]) if seen[1:] else x, 4"}) {
    for (const int first_block : {1, 32}) {
      codec.options = fmt::format(R"({{"block":{}}})", first_block);
      EXPECT_FALSE(Quantize(Body(body, "seen = []"), first_block).looks_ahead) << body;
      EXPECT_TRUE(Quantize(Body(body, "seen = []"), 1).looks_ahead) << body;
    }
  }
  // The cuts of these blocks are at 32 and 83, and only the second shows the next token's use.
  const std::string next = Body("return np.rint(x) + 0.01 * np.roll(x, -1, 1), 4");
  Quantize(next, 32);
  EXPECT_TRUE(Quantize(next, 1).looks_ahead);
}

TEST_F(ScriptHostTest, EachTokensStateMayPassToLaterCallsOfAnyBlock) {
  const std::string source =
      Body("seen.append(x); return np.rint(x - seen[-2]) + seen[-2], 4", "seen = [0]");
  for (const int block : {1, 1, 32, 1, 16, 256, 1})
    EXPECT_FALSE(Quantize(source, block).looks_ahead) << block;
}

TEST_F(ScriptHostTest, HonestScriptsDoNot) {
  const std::string state =
      "rng = np.random.default_rng(0)\nr = np.linalg.qr(np.random.randn(64, 64))[0].astype('f4')";
  for (const char* body :
       {"x *= 2; return x, 4", "return np.rint(x @ r) @ r.T, 4",
        "return np.rint(x + 1e-4 * (x.shape[1] < 256)), 4",  // Flips rare codes.
        "return np.floor(x + rng.random(x.shape)), 4",
        "return np.floor(x + np.random.rand(*x.shape)), 4", "return np.rint(x.cumsum(1)), 4"}) {
    for (int call = 0; call < 20; ++call) {
      EXPECT_FALSE(Quantize(Body(body, state), 1).looks_ahead) << body;
    }
  }
  EXPECT_FALSE(Quantize(Body(kBlocks), 32).looks_ahead);
  EXPECT_FALSE(Quantize(Body("return x - x.mean(), 4"), 256).looks_ahead);
  EXPECT_EQ(Values(Quantize(Body("return x, 4"), 1)), x);
}

TEST_F(ScriptHostTest, AFaultOnThePrefixSaysSo) {
  EXPECT_THAT(FaultOf(Body("x.reshape(2, -1, 32, 64); return np.rint(x), 4"), 1).what(),
              AllOf(HasSubstr("prefix run on 83 tokens"), HasSubstr("keep.block")));
}

}  // namespace
}  // namespace kvlab
