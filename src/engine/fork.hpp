#pragma once

// A child of `fork` has its parent's objects and descriptors, but none of the threads that run them.

#include <pthread.h>

#include <tuple>

#include "engine/basics.hpp"

namespace framecast::engine {

/// A child that is forked while one of these exists is of the next `generation`.
class ForkWatch : Immovable {
 public:
  ForkWatch();
  ~ForkWatch();
};

/// How many such forks have led to this process. Only `fork` changes it.
inline unsigned generation = 0;

/// Part of an object that such a child can neither use nor destroy.
class ForkStamp {
 public:
  [[nodiscard]] bool inherited() const { return made_in_ != generation; }

 private:
  unsigned made_in_ = generation;
};

[[noreturn]] void fail_inherited();

/// Empties `owner` without destroying an inherited object, whose end would be felt by the parent.
template <class Owner>
void abandon_if_inherited(Owner& owner) noexcept {
  if (owner && owner->inherited()) std::ignore = new (std::nothrow) Owner(std::move(owner));
}

/// This process's one `T`. It is never destroyed, as a client's threads may outlast the program's statics. A
/// child gets a new one, as its parent's may be locked by a thread that the child lacks.
template <class T>
T& of_process() {
  static T* one = [] {
    pthread_atfork(nullptr, nullptr, [] { one = new T; });
    return new T;
  }();
  return *one;
}

/// Such a child closes this descriptor, if it is still open, so that peers learn of the parent's death.
/// Returns it. Ignores a negative one.
int close_in_children(int fd);

}  // namespace framecast::engine
