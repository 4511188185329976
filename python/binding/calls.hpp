#pragma once

// What every binding needs. None of them runs Python code: a daemon thread that did so as the interpreter
// ends would be unwound through C++, which aborts the process.

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <framecast/framecast.hpp>

namespace framecast::python {

namespace nb = nanobind;

/// Lets other Python threads run while it lives.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  // Before 3.14, Python unwinds a thread that comes back after the interpreter has ended. This one stays.
  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Call>
auto unlocked(Call call) {
  const Unlocked others_run;
  return call();
}

/// What a wait gives in place of a value.
struct Miss {
  Outcome outcome;
  std::string message;
  ErrorCause cause;
};

/// Text from a peer need not be UTF-8.
inline nb::object text_of(std::string_view text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

inline Timeout timeout_of(double seconds) {
  return seconds >= 1e9 ? kForever
                        : std::chrono::duration_cast<Timeout>(std::chrono::duration<double>(seconds));
}

/// Runs `wait(timeout)` unlocked. Gives `convert` of its value, or a Miss.
template <class Wait, class Convert>
nb::object wait_for(double seconds, Wait wait, Convert convert) {
  auto result = unlocked([&] { return wait(timeout_of(seconds)); });
  return result ? nb::object(convert(std::move(*result)))
                : nb::cast(Miss{result.outcome(), result.message(), result.cause()});
}

template <class Wait>
nb::object wait_for(double seconds, Wait wait) {
  return wait_for(seconds, wait, [](std::monostate) { return nb::none(); });
}

/// A kind and a GPU.
using Place = std::pair<std::uint8_t, int>;

inline Memory memory_of(Place place) {
  return {static_cast<Memory::Kind>(place.first), place.second};
}

/// Python has pointers and CUDA streams as integers.
template <class Pointer>
Pointer pointer_of(std::uintptr_t address) {
  return reinterpret_cast<Pointer>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Keyword options, by name. One that is None keeps its default.
class Options {
 public:
  explicit Options(nb::dict given) : given_(std::move(given)) {}

  template <class T>
  bool read(const char* name, T& target, const char* expected) const {
    const nb::handle value = PyDict_GetItemString(given_.ptr(), name);
    if (!value.is_valid() || value.is_none()) return false;
    if (!nb::try_cast(value, target)) refuse(name, expected);
    return true;
  }

  template <class T>
  void count(const char* name, T& target) const {
    read(name, target, "a whole number, from 0 to 2**64 - 1");
  }
  void text(const char* name, std::string& target) const { read(name, target, "a string"); }
  void flag(const char* name, bool& target) const { read(name, target, "True or False"); }

  void seconds(const char* name, Timeout& target) const {
    double value = 0;
    if (!read(name, value, "a number of seconds")) return;
    if (!(value >= 0)) refuse(name, "a number of seconds, from 0");
    target = timeout_of(value);
  }

  void memory(Memory& target) const {
    if (Place place; read("memory", place, "a kind and a GPU")) target = memory_of(place);
  }

  /// By the name that `to_string` gives it.
  template <class Choice>
  bool choice(const char* name, Choice& target, Choice last) const {
    std::string given;
    if (!read(name, given, "a string")) return false;
    std::string names;
    for (int value = 0; value <= static_cast<int>(last); ++value) {
      target = static_cast<Choice>(value);
      if (to_string(target) == given) return true;
      names += (value == 0 ? "one of " : ", ") + std::string(to_string(target));
    }
    refuse(name, names);
  }

 private:
  [[noreturn]] static void refuse(const char* name, const std::string& expected) {
    throw Error(ErrorCode::invalid_argument, std::string(name) + " must be " + expected);
  }

  nb::dict given_;
};

void bind_loan(nb::module_& module);
void bind_publisher(nb::module_& module);
void bind_subscriber(nb::module_& module);
void bind_gather(nb::module_& module);
void bind_synchronizer(nb::module_& module);
void bind_parts(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_channel(nb::module_& module);

}  // namespace framecast::python
