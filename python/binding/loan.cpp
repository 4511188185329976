#include "loan.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "values.hpp"

namespace framecast::python {
namespace {

using ElementType = std::pair<std::uint8_t, std::uint8_t>;  // DLPack's code, and bits.
using AnyArray = nb::ndarray<nb::ro>;

template <class... Access>
nb::object view_of(nb::handle owner, const std::vector<std::size_t>& shape,
                   const std::vector<std::int64_t>& strides, ElementType type) {
  const Loan& loan = nb::cast<const Loan&>(owner);
  const bool on_gpu = loan.memory().kind == Memory::Kind::cuda;
  return nb::ndarray<nb::array_api, Access...>(const_cast<void*>(loan.data()), shape.size(), shape.data(),
                                               owner, strides.data(), {type.first, type.second, 1},
                                               on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
                                               on_gpu ? loan.memory().device : 0)
      .cast(nb::rv_policy::reference);
}

using HostBytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::device::cpu>;

nb::object view_of_copy(nb::handle copy, const std::vector<std::size_t>& shape,
                        const std::vector<std::int64_t>& strides, ElementType type) {
  return nb::ndarray<nb::array_api>(nb::cast<HostBytes>(copy).data(), shape.size(), shape.data(), copy,
                                    strides.data(), {type.first, type.second, 1}, nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

// Only a capsule of DLPack 1 has flags.
nb::handle mark_copied(nb::handle capsule) {
  struct Head {
    std::array<std::uint32_t, 2> version;
    void* manager;
    void* deleter;
    std::uint64_t flags;
  };
  constexpr const char* kVersioned = "dltensor_versioned";
  constexpr std::uint64_t kIsCopied = 2;
  if (PyCapsule_IsValid(capsule.ptr(), kVersioned) != 0)
    static_cast<Head*>(PyCapsule_GetPointer(capsule.ptr(), kVersioned))->flags |= kIsCopied;
  return capsule;
}

/// Holds another library's array, which has come as a DLPack capsule.
struct Borrowed {
  AnyArray array;
};

// Python has `__buffer__` only from 3.12.
int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  PyObject* memory = PyObject_CallMethod(self, "__buffer__", "i", flags);
  const int result = memory == nullptr ? -1 : PyObject_GetBuffer(memory, view, flags);
  Py_XDECREF(memory);
  return result;
}

nb::object make_buffer_type() {
  static std::array<PyType_Slot, 2> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}}};
  static PyType_Spec spec{"framecast._core.Buffer", sizeof(PyObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  return nb::steal(PyType_FromSpec(&spec));
}

}  // namespace

Loan::~Loan() {
  if (spent_ || (streams_.empty() && !tentative_)) return;
  try {
    CudaStream stream = last_stream();
    if (auto* message = std::get_if<Channel::Message>(&held_)) {
      unlocked([&] { message->release(stream); });
    } else if (tentative_) {
      if (PyErr_Occurred() != nullptr) judge(false);
      std::get<Frame>(held_).release_tentatively(stream);
    } else {
      std::visit([stream](auto& held) { held.release(stream); }, held_);
    }
  } catch (const std::exception&) {
    return;  // After a GPU fault or a fork, it only goes.
  }
}

void Loan::use_on(std::uintptr_t stream, nb::object owner) {
  if (lender_.memory.kind == Memory::Kind::host) return;
  auto* handle = pointer_of<CudaStream>(stream);
  if (std::ranges::count(streams_, handle) == 0)
    streams_.push_back(lender_.client.join_streams(lender_.memory, {&handle, 1}));
  const auto same = [&](const nb::object& kept) { return kept.is(owner); };
  if (!owner.is_none() && std::ranges::none_of(owners_, same)) keep(std::move(owner));
}

CudaStream Loan::last_stream(std::span<Loan* const> loans) {
  std::vector<CudaStream> streams;
  for (const Loan* loan : loans) {
    for (CudaStream stream : loan->streams_) {
      if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
    }
  }
  if (streams.size() <= 1) return streams.empty() ? nullptr : streams.front();
  return loans.front()->lender_.client.join_streams(loans.front()->memory(), streams);
}

CudaStream Loan::last_stream() {
  Loan* self = this;
  return last_stream({&self, 1});
}

void Loan::judge(bool done) {
  std::get<Frame>(held_).judge(done, last_stream());
  tentative_ = false;
}

void bind_loan(nb::module_& module) {
  module.attr("Buffer") = make_buffer_type();
  module.def("view_of_copy", view_of_copy);
  module.def("mark_copied", mark_copied);

  nb::class_<Loan>(module, "Loan")
      .def_prop_ro("address", [](const Loan& loan) { return reinterpret_cast<std::uintptr_t>(loan.data()); })
      .def("use_on", &Loan::use_on, nb::arg("stream"), nb::arg("owner").none())
      .def("view",
           [](nb::handle self, const std::vector<std::size_t>& shape,
              const std::vector<std::int64_t>& strides, ElementType type) {
             const bool writable = std::holds_alternative<Slot>(nb::cast<Loan&>(self).held());
             return writable ? view_of<>(self, shape, strides, type)
                             : view_of<nb::ro>(self, shape, strides, type);
           })
      .def("read",
           [](Loan& loan, std::uintptr_t address, std::size_t bytes) {
             const std::span into(pointer_of<std::byte*>(address), bytes);
             const auto* frame = std::get_if<Frame>(&loan.held());
             unlocked([&] {
               frame != nullptr ? frame->read(into) : std::get<Channel::Message>(loan.held()).read(into);
             });
           })
      .def("write",
           [](Loan& loan, std::uintptr_t address, std::size_t bytes, Place from, std::uintptr_t stream) {
             unlocked([&] {
               std::get<Slot>(loan.held())
                   .write({pointer_of<const std::byte*>(address), bytes}, memory_of(from),
                          pointer_of<CudaStream>(stream));
             });
           })
      .def("description", [](Loan& loan) { return value_of(std::get<Frame>(loan.held()).description()); })
      .def("judge", &Loan::judge);

  nb::class_<Borrowed>(module, "Borrowed")
      .def(nb::init<AnyArray>(), nb::arg("capsule").noconvert())
      .def("describe", [](const Borrowed& borrowed) {
        const AnyArray& array = borrowed.array;
        return nb::make_tuple(reinterpret_cast<std::uintptr_t>(array.data()),
                              std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                              std::vector(array.stride_ptr(), array.stride_ptr() + array.ndim()),
                              ElementType(array.dtype().code, array.dtype().bits));
      });
}

}  // namespace framecast::python
