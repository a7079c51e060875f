#include "worker/device/device_choice.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/spelling.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cuda/cards.h"
#include "worker/device/card_lock.h"

namespace kvlab {
namespace {

Device OpenNamedCard(int index, const DeviceChoice& choice) {
  const std::vector<std::string> cards = CudaCardIds();
  if (choice.exclusive && index < std::ssize(cards) && !LockCard(cards[index])) {
    Fail(ErrorKind::kUnavailable, "another kvlab-worker is using cuda:{}", index);
  }
  return OpenCudaDevice(index, choice.cuda);
}

// Opens the first working GPU that no other worker has locked. Failing that, it returns nothing
// when another worker holds some GPU, and throws kUnavailable when no GPU works.
std::optional<Device> OpenFreeCard(const DeviceChoice& choice) {
  const std::vector<std::string> cards = CudaCardIds();
  // A worker that restarted itself by exec still holds a GPU's lock, so it tries that GPU first.
  const size_t first = std::ranges::find_if(cards, HoldsCard) - cards.begin();
  bool some_taken = false;
  std::string fault = "no CUDA device";
  for (size_t tried = 0; tried < cards.size(); ++tried) {
    const size_t index = (first + tried) % cards.size();
    if (choice.exclusive && !LockCard(cards[index])) {
      some_taken = true;
      continue;
    }
    try {
      return OpenCudaDevice(static_cast<int>(index), choice.cuda);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnavailable) throw;
      UnlockCard(cards[index]);
      fault = error.what();
    }
  }
  if (some_taken) return std::nullopt;
  throw Error(ErrorKind::kUnavailable, fault);
}

Device CheckedCpu(Device cpu, const DeviceChoice& choice) {
  if (choice.cuda.precision == "bf16") Refuse("the CPU computes in fp32 only, not in bf16");
  return cpu;
}

}  // namespace

Device ChooseDevice(const DeviceChoice& choice) {
  // This also sets the thread count, which a GPU worker needs to quantize weights on the CPU.
  Device cpu{MakeCpuBackend(choice.threads)};
  if (const std::optional<int> index = CudaIndex(choice.name)) return OpenNamedCard(*index, choice);
  if (choice.name == "cpu") return CheckedCpu(std::move(cpu), choice);
  if (choice.name != "auto") {
    Refuse("--device is {}; allowed: auto, cpu, cuda:N", Quoted(choice.name));
  }
  try {
    if (std::optional<Device> card = OpenFreeCard(choice)) return std::move(*card);
  } catch (const NoCard& error) {
    spdlog::info("using the CPU: {}", error.what());
    return CheckedCpu(std::move(cpu), choice);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    spdlog::warn("using the CPU: {}", error.what());
    cpu.notice = error.what();
    return CheckedCpu(std::move(cpu), choice);
  }
  Fail(ErrorKind::kUnavailable,
       "another kvlab-worker is using each GPU; --device cpu starts one on the CPU");
}

}  // namespace kvlab
