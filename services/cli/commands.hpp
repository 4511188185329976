#pragma once

// The subcommands of `framecast`. Each returns its exit status, or throws Error.

#include "framecast/framecast.hpp"

namespace framecast::cli {

struct StreamArguments {
  ClientOptions client;
  std::string stream;
  std::string name;
  Memory memory;
  Transport transport = Transport::automatic;
  std::size_t slots = 0;
  bool require_gpu_direct = false;
  bool json = false;
  Timeout timeout = kForever;
};

struct PubArguments : StreamArguments {
  std::string file;
  std::optional<std::size_t> frame_bytes;
  double rate_hz = 0;
  std::uint64_t passes = 1;
  std::size_t wait_for = 0;
  std::size_t mtu = 0;
  Timeout stall_limit = PublisherOptions().stall_limit;
};

struct SubArguments : StreamArguments {
  std::string out;
  std::optional<std::uint64_t> count;
  Delivery delivery = Delivery::lossless;
};

struct DemoArguments {
  std::string file;
  std::optional<std::size_t> frame_bytes;
  std::optional<Memory> memory;
  double rate_hz = 60;
};

int pub(const PubArguments& arguments);
int sub(const SubArguments& arguments);
int demo(const DemoArguments& arguments);

}  // namespace framecast::cli
