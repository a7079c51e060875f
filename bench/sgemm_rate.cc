// Prints the GFLOP/s of oneDNN's sgemm on a large square product, the best of several runs: the
// limit that bench/compare holds kvlab to. It uses every core, or OMP_NUM_THREADS of them.

#include <dnnl.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

namespace {

constexpr int64_t kSide = 4096;
constexpr int kRuns = 6;

// Not constants: a core's clock can depend on how many bits change.
std::vector<float> RandomMatrix(unsigned seed) {
  std::minstd_rand generator(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> matrix(kSide * kSide);
  for (float& value : matrix) value = uniform(generator);
  return matrix;
}

}  // namespace

int main() {
  const std::vector<float> x = RandomMatrix(1);
  const std::vector<float> y = RandomMatrix(2);
  std::vector<float> product(kSide * kSide);
  double best = 0;
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    if (dnnl_sgemm('N', 'T', kSide, kSide, kSide, 1, x.data(), kSide, y.data(), kSide, 0,
                   product.data(), kSide) != dnnl_success) {
      std::fputs("sgemm_rate: dnnl_sgemm failed\n", stderr);
      return 1;
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kSide * kSide * kSide / time.count());
  }
  std::printf("%.1f\n", best / 1e9);
  return 0;
}
