#pragma once

#include <cstdint>
#include <span>
#include <string>

/// Facts about this process and its host.
namespace framecast::engine {

/// The variable's value, or `fallback` if it is unset or empty.
std::string environment(const char* name, const char* fallback);

std::string host_name();

/// "program:pid".
std::string process_name();

/// Random, and the same for as long as this process lives. A forked child has its own.
std::uint64_t process_identity();

/// Equal for two processes exactly when they share a loopback interface.
std::string network_identity();

/// Puts /dev/null in the place of standard input, output or error, if that is closed. The next file or socket
/// would otherwise take its number, and get the text that was meant for it.
void fill_standard_streams();
/// Whether it has done so for this descriptor.
bool was_closed(int standard_stream);

/// How many CPUs this process may run on.
std::size_t usable_cores();
/// Lets this thread run on them all, though the thread that started it was pinned to fewer.
void run_on_usable_cores();

/// Raises the limit of open files as far as this process may.
void allow_many_descriptors();

struct Descriptors {
  std::uint64_t limit;
  std::uint64_t used;  ///< At least: this is the lowest that is free.
};

Descriptors count_descriptors();

/// Whether it can take so many more for what it could do without, and still leave the program most of its
/// limit.
bool has_spare_descriptors(std::uint64_t count);

/// That limit, if this process has all but reached it. Otherwise zero.
std::uint64_t reached_descriptor_limit();

/// Whether a signal or a debugger has stopped it, as far as /proc shows.
bool is_stopped(int process);

/// From the operating system, and fit for keys.
void fill_randomly(std::span<std::byte> bytes);
/// Likewise, and never zero.
std::uint64_t random_id();

}  // namespace framecast::engine
