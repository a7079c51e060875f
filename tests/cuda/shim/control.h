#pragma once

#include <cstddef>
#include <cstdint>

// The shim stands in for the CUDA runtime, cuBLAS and one card, so that the CUDA backend's own
// sources run on the CPU. It takes the least forgiving reading of CUDA's rules:
//  - What CUDA refuses with an error, it refuses with that error. What CUDA leaves undefined ends
//    the process, with a message from the shim or from a sanitizer.
//  - New memory holds NaNs, and the host cannot touch device memory.
//  - Queued work runs only when something waits for it.
//  - A warp runs as far ahead of the others as barriers let it, and a lane likewise.
// It serves one host thread at a time.
namespace kvlab::shim {

// Controls the stand-in for cuDNN, which is a library of its own.
struct CudnnControls {
  size_t version = 91900;
  size_t cuda_version = 13000;  // The CUDA version that it was built with.
  int largest_head_size = 256;
  int refused_queries = 0;  // It refuses to make a plan for exactly this many queries.
  int plan_status = 0;
  int run_status = 0;
  float scale_error = 1;  // A factor on every score.
  bool loses_context = false;
  // The stand-in increments these counters.
  int plans = 0;
  int runs = 0;
};

struct Controls {
  int driver_version = 13000;  // 0: there is no driver.
  int architecture = 86;       // The build is taken to have code for 80 and later.
  int64_t memory_bytes = int64_t{10} << 30;
  // These choose which call fails: 1 is the next, and 0 is none. That launch loses the context.
  int failing_allocation = 0;
  int failing_launch = 0;
  // Neighbouring blocks run their threads in opposite orders. This swaps the two, and runs the
  // blocks from last to first.
  bool reversed = false;
  // Whether a wait for one stream lets the others overtake it, rather than leaving them behind.
  bool streams_overtake = false;
  CudnnControls cudnn;
};

Controls& controls();

// Restores the default controls and a lost context.
void Reset();

// Device and pinned allocations that have yet to be freed.
int64_t LiveAllocations();

}  // namespace kvlab::shim
