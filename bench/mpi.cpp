// MPI_Bcast from rank 0 to all the others, in the same trials as every other way.
//
//   mpirun -n RANKS framecast-bench-mpi '[{"sizes": [8]}, ...]'
#include <mpi.h>

#include "bench/drive.hpp"
#include "engine/host_device.hpp"

namespace framecast::bench {
namespace {

class RankLine final : public Line {
 public:
  explicit RankLine(int other) : other_(other) {}

  void say(const Json& message) override {
    const std::string text = message.dump();
    MPI_Send(text.data(), static_cast<int>(text.size()), MPI_CHAR, other_, 0, MPI_COMM_WORLD);
  }

  Json hear() override {
    std::string text(await_message(), ' ');
    MPI_Recv(text.data(), static_cast<int>(text.size()), MPI_CHAR, other_, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    return Json::parse(text);
  }

  void nod() override { MPI_Send(nullptr, 0, MPI_CHAR, other_, 0, MPI_COMM_WORLD); }

  bool await_nod() override {
    return await_message() == 0 &&
           MPI_Recv(nullptr, 0, MPI_CHAR, other_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS;
  }

 private:
  [[nodiscard]] std::size_t await_message() const {
    MPI_Status status{};
    int bytes = 0;
    MPI_Probe(other_, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_CHAR, &bytes);
    return static_cast<std::size_t>(bytes);
  }

  int other_;
};

void broadcast(const Parcel& parcel) {
  MPI_Bcast(parcel.data, static_cast<int>(parcel.bytes), MPI_BYTE, 0, MPI_COMM_WORLD);
}

class Root final : public Source {
 public:
  Root(const Trial& trial, Payloads& payloads)
      : window_(engine::allocate_host(Pool::bytes_for(trial))), pool_(trial, payloads, window_.data()) {}

  std::span<Parcel> acquire(std::size_t /*most*/) override { return pool_.take(1); }
  void send(std::span<const Parcel> parcels) override { broadcast(parcels[0]); }

 private:
  engine::Buffer window_;
  Pool pool_;
};

/// Receives into one buffer, which stays in its cache.
class Leaf final : public Sink {
 public:
  explicit Leaf(const Trial& trial) : trial_(trial), buffer_(engine::allocate_host(trial.largest())) {}

  std::span<const Parcel> receive(std::size_t /*most*/) override {
    parcel_ = {buffer_.data(), trial_.size_of(count_), count_, Pool::key_of(trial_, count_)};
    ++count_;
    broadcast(parcel_);
    return {&parcel_, 1};
  }

 private:
  const Trial& trial_;
  engine::Buffer buffer_;
  Parcel parcel_;
  std::uint64_t count_ = 0;
};

class MpiKit final : public Kit {
  std::unique_ptr<Payloads> payloads(const Trial& trial) override {
    return std::make_unique<Payloads>(trial, Memory::host());
  }
  std::unique_ptr<Source> source(const Trial& trial, Payloads& payloads) override {
    return std::make_unique<Root>(trial, payloads);
  }
  std::unique_ptr<Sink> sink(const Trial& trial, Payloads& /*payloads*/, std::size_t /*place*/) override {
    return std::make_unique<Leaf>(trial);
  }
};

void run_rank(const char* trials) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MpiKit kit;
  if (RankLine root(0); rank != 0) {
    follow(root, kit);
    return;
  }
  Lines lines;
  for (int other = 1; other < ranks; ++other) lines.push_back(std::make_unique<RankLine>(other));
  for (Trial& trial : Json::parse(trials).get<std::vector<Trial>>()) {
    trial.subscribers = lines.size();
    fmt::print("{}\n", lead(trial, kit, lines).dump());
  }
  for (const auto& line : lines) line->say({});
}

}  // namespace
}  // namespace framecast::bench

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  framecast::bench::run_rank(argc > 1 ? argv[1] : "[]");
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "bench: %s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
