// A loan's memory as other libraries take it: by DLPack, or by the buffer protocol.
#include "views.hpp"

#include <nanobind/ndarray.h>

#include <array>

#include "loan.hpp"

namespace framecast::python {
namespace {

using AnyArray = nb::ndarray<nb::ro>;
using HostBytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::device::cpu>;

void make_form(ArrayForm* self, std::vector<std::size_t> shape, std::vector<std::int64_t> strides,
               ArrayForm::Element element, std::string format) {
  auto& form = *new (self) ArrayForm{std::move(shape), std::move(strides), element, std::move(format)};
  form.bytes = element.second / 8;
  form.buffer_shape.assign(form.shape.begin(), form.shape.end());
  form.buffer_strides.resize(form.shape.size());
  for (std::size_t axis = form.shape.size(); axis-- > 0;)
    form.buffer_strides[axis] = std::exchange(form.bytes, form.bytes * form.buffer_shape[axis]);
}

template <class... Kind>
nb::object view_of(nb::handle owner, const void* data, Memory memory, const ArrayForm& form) {
  const bool on_gpu = memory.kind == Memory::Kind::cuda;
  return nb::ndarray<Kind...>(const_cast<void*>(data), form.shape.size(), form.shape.data(), owner,
                              form.strides.data(), {form.element.first, form.element.second, 1},
                              on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
                              on_gpu ? memory.device : 0)
      .cast(nb::rv_policy::reference);
}

nb::object view_of_loan(nb::handle owner, const ArrayForm& form) {
  const Loan& loan = nb::cast<const Loan&>(owner);
  return loan.writable() ? view_of<nb::array_api>(owner, loan.data(), loan.memory(), form)
                         : view_of<nb::array_api, nb::ro>(owner, loan.data(), loan.memory(), form);
}

nb::object capsule_of_loan(nb::handle owner, const ArrayForm& form) {
  const Loan& loan = nb::cast<const Loan&>(owner);
  return view_of<>(owner, loan.data(), loan.memory(), form);
}

nb::object view_of_copy(nb::handle copy, const ArrayForm& form) {
  return view_of<nb::array_api>(copy, nb::cast<HostBytes>(copy).data(), Memory::host(), form);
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

// Returns false for all but a packed array in host memory. The view keeps the loan, and not the payload,
// which may be released before it.
bool fill_buffer(PyObject* held, PyObject* form_object, Py_buffer& view, int flags) {
  Loan* loan = nullptr;
  ArrayForm* form = nullptr;
  if (!nb::try_cast(nb::handle(held), loan, false) || !nb::try_cast(nb::handle(form_object), form, false) ||
      loan == nullptr || form == nullptr)
    return false;
  if (loan->memory().kind != Memory::Kind::host || form->format.empty() ||
      (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS || (flags & PyBUF_STRIDES) != PyBUF_STRIDES ||
      ((flags & PyBUF_WRITABLE) != 0 && !loan->writable()))
    return false;
  view = {.buf = const_cast<void*>(loan->data()),
          .obj = PyTuple_Pack(2, held, form_object),
          .len = form->bytes,
          .itemsize = form->element.second / 8,
          .readonly = loan->writable() ? 0 : 1,
          .ndim = static_cast<int>(form->shape.size()),
          .format = (flags & PyBUF_FORMAT) != 0 ? form->format.data() : nullptr,
          .shape = form->buffer_shape.data(),
          .strides = form->buffer_strides.data(),
          .suboffsets = nullptr,
          .internal = nullptr};
  return view.obj != nullptr;
}

// It keeps nothing with a destructor, as the rare cases run Python code.
int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  static const std::array names{PyUnicode_InternFromString("_loan"), PyUnicode_InternFromString("_layout"),
                                PyUnicode_InternFromString("form")};
  view->obj = nullptr;
  PyObject* loan = PyObject_GetAttr(self, names[0]);
  PyObject* layout = loan == nullptr ? nullptr : PyObject_GetAttr(self, names[1]);
  PyObject* form = layout == nullptr ? nullptr : PyObject_GetAttr(layout, names[2]);
  const bool filled = form != nullptr && fill_buffer(loan, form, *view, flags);
  for (PyObject* one : {loan, layout, form}) Py_XDECREF(one);
  if (filled) return 0;
  PyErr_Clear();
  PyObject* memory = PyObject_CallMethod(self, "_memoryview", nullptr);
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

void bind_views(nb::module_& module) {
  module.attr("Buffer") = make_buffer_type();
  nb::class_<ArrayForm>(module, "ArrayForm").def("__init__", make_form);
  module.def("view_of", view_of_loan);
  module.def("capsule_of", capsule_of_loan);
  module.def("view_of_copy", view_of_copy);
  module.def("mark_copied", mark_copied);

  nb::class_<Borrowed>(module, "Borrowed")
      .def(nb::init<AnyArray>(), nb::arg("capsule").noconvert())
      .def("describe", [](const Borrowed& borrowed) {
        const AnyArray& array = borrowed.array;
        return nb::make_tuple(reinterpret_cast<std::uintptr_t>(array.data()),
                              std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                              std::vector(array.stride_ptr(), array.stride_ptr() + array.ndim()),
                              ArrayForm::Element(array.dtype().code, array.dtype().bits));
      });
}

}  // namespace framecast::python
