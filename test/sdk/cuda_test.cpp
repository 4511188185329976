// Living beside a user's own use of CUDA. Only a real GPU can run these.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

TEST_CASE("frames flow while the user captures a CUDA graph, and the capture survives", "[.][cuda]") {
  const Rig rig({Transport::udp, "cuda"}, Workload::random({1'000'000}, 3));
  const auto worker = rig.worker();
  const auto captured = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  REQUIRE(cudaStreamBeginCapture(captured->stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  captured->dawdle(1ms);
  for (std::size_t number = 0; number < 3; ++number) {
    rig.work.publish(publisher, *worker, number);
    rig.work.check(*subscriber.next(kPatience, worker->stream()), *worker, number);
  }
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(captured->stream(), &graph) == cudaSuccess);
  cudaGraphDestroy(graph);
  CHECK(worker->failures() == 0);
}

template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

TEST_CASE("a stream of another context is refused before any frame is lent", "[.][cuda]") {
  const Rig rig({Transport::udp, GENERATE("cuda", "pinned")}, Workload::random({100}, 1));
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  CUcontext other = nullptr;
  CUstream foreign = nullptr;
  REQUIRE(driver_function<CUresult(CUcontext*, unsigned, CUdevice)>("cuCtxCreate_v2")(&other, 0, 0) ==
          CUDA_SUCCESS);
  REQUIRE(driver_function<CUresult(CUstream*, unsigned)>("cuStreamCreate")(&foreign, 0) == CUDA_SUCCESS);
  check_contains(error_of([&] { std::ignore = publisher.acquire(0s, foreign); }), "another GPU or context");
  check_contains(error_of([&] { std::ignore = subscriber.next(0s, foreign); }), "another GPU or context");
  CHECK(publisher.acquire(0s));
  driver_function<CUresult(CUcontext)>("cuCtxDestroy_v2")(other);
}

}  // namespace
}  // namespace framecast::test
