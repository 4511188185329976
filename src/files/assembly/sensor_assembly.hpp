#pragma once

#include "engine/net/address.hpp"
#include "files/assembly/assembly.hpp"

namespace framecast::files {

/// Assembles the datagrams that come to so many ports, from that of `first` on, with a thread for each.
std::unique_ptr<Assembly> assemble_sensor(std::unique_ptr<PacketFormat> format, engine::Address first,
                                          std::size_t ports, const SourceOptions& reading,
                                          const Assembly::Options& options);

}  // namespace framecast::files
