#pragma once

// What the C API's calls share. No exception leaves one.

#include <cmath>

#include "framecast/framecast.h"
#include "framecast/framecast.hpp"

struct framecast_client {  // NOLINT(readability-identifier-naming)
  framecast::Client client;
};

namespace framecast::c {

/// Keeps its message for `framecast_last_error`. Call it in a handler.
framecast_status status_of_exception() noexcept;
framecast_status status_of(Outcome outcome, const std::string& message, ErrorCause cause);

template <class T>
framecast_status status_of(const Result<T>& result) {
  return result ? FRAMECAST_OK : status_of(result.outcome(), result.message(), result.cause());
}

/// `call` gives a status, or nothing.
template <class Call>
framecast_status attempt(Call call) noexcept try {
  if constexpr (std::is_void_v<decltype(call())>) {
    call();
    return FRAMECAST_OK;
  } else {
    return call();
  }
} catch (const std::exception&) {
  return status_of_exception();
}

template <class T>
T* needed(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(ErrorCode::invalid_argument, std::string(name) + " is null");
  return pointer;
}

/// Where a handle is to go, emptied.
template <class T>
T*& result_at(T** pointer, const char* name) {
  return *needed(pointer, name) = nullptr;
}

template <class T>
T or_zeros(const T* options) {
  return options != nullptr ? *options : T();
}

inline std::string text_of(const char* text) {
  return text != nullptr ? text : "";
}

template <class T>
std::span<const T> items_of(const T* items, std::size_t count, const char* name) {
  return {count > 0 ? needed(items, name) : nullptr, count};
}

/// The C constants are in the order of the enumerators.
template <class Enum>
Enum enumerator(std::int32_t value, std::int32_t last, const char* name) {
  if (value < 0 || value > last)
    throw Error(ErrorCode::invalid_argument, std::to_string(value) + " is not a known " + name);
  return static_cast<Enum>(value);
}

inline Memory memory_of(std::int32_t kind, std::int32_t device) {
  return {enumerator<Memory::Kind>(kind, FRAMECAST_CUDA, "kind of memory"), device};
}

Transport transport_of(std::int32_t value);

inline Timeout timeout_of(double seconds) {
  if (std::isnan(seconds)) throw Error(ErrorCode::invalid_argument, "the timeout is not a number");
  if (seconds < 0 || seconds > 1e9) return kForever;
  return std::chrono::duration_cast<Timeout>(std::chrono::duration<double>(seconds));
}

}  // namespace framecast::c
