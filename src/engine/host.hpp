#pragma once

#include <cstdint>
#include <string>

/// Facts about this process and its host.
namespace framecast::engine {

/// The variable's value, or `fallback` if it is unset or empty.
std::string environment(const char* name, const char* fallback);

std::string host_name();

/// "program:pid".
std::string process_name();

/// Equal for two processes exactly when they share a loopback interface.
std::string network_identity();

/// Raises the limit of open files as far as this process may.
void allow_many_descriptors();

/// From the operating system, and never zero.
std::uint64_t random_id();

}  // namespace framecast::engine
