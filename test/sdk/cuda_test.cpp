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

TEST_CASE("a frame is not ordered on a stream that is capturing, where it would never go", "[.][cuda]") {
  const Rig rig({Transport::local, "cuda"}, Workload::random({100}, 1));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  if (GENERATE(false, true)) {  // After a busy stream, a publisher stops asking whether it is idle.
    worker->dawdle(20ms);
    rig.work.publish(publisher, *worker, 0);
  }
  Slot slot = *publisher.acquire(kPatience);
  REQUIRE(cudaStreamBeginCapture(worker->stream(), cudaStreamCaptureModeRelaxed) == cudaSuccess);
  check_contains(error_of([&] { publisher.publish(std::span(&slot, 1), worker->stream()); }),
                 "capturing a graph");
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(worker->stream(), &graph) == cudaSuccess);
  cudaGraphDestroy(graph);
}

TEST_CASE("a fence that is recorded on a slow stream and then a fast one stays passed", "[.][cuda]") {
  const auto device = engine::open_device(Memory::cuda());
  const auto slow = make_worker("cuda", {});
  const auto fast = make_worker("cuda", {});
  const std::unique_ptr<engine::Fences> fences = device->fences(1);
  slow->dawdle(50ms);
  device->record(*fences, 0, slow->stream());
  device->record(*fences, 0, fast->stream());
  CHECK(eventually([&] { return fences->passed(0); }));
  slow->failures();
  CHECK(fences->passed(0));
}

// A fault is final for the process, so each of these runs in one of its own.
void fault_later(Worker& worker) {
  worker.dawdle(200ms);
  worker.write(nullptr, 0, 100);
}

TEST_CASE("a publisher whose kernel faults fails, and sends no frame", "[.][cuda][fault][publisher]") {
  const Rig rig({Transport::local, "cuda"}, Workload::random({100}, 1));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  Slot slot = *publisher.acquire(kPatience, worker->stream());
  fault_later(*worker);
  publisher.publish(std::move(slot));
  check_contains(publisher.finish(10s).message(), "illegal memory access");
  CHECK_FALSE(subscriber.next(1s));
}

TEST_CASE("a subscriber whose kernel faults fails, and can be destroyed", "[.][cuda][fault][subscriber]") {
  const Rig rig({Transport::local, "cuda"}, Workload::random({100}, 1));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  rig.work.publish(publisher, *worker, 0);
  Frame frame = *subscriber.next(kPatience, worker->stream());
  fault_later(*worker);
  frame.done();
  check_contains(subscriber.next(10s).message(), "illegal memory access");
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
