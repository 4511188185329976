#pragma once

#include "calls.hpp"

namespace framecast::python {

/// Makes the package's frames and slots without running their Python constructors, which would cost more than
/// the rest of a hop in host memory.
class Prototype {
 public:
  /// Those that it makes are of the example's class, and have its `shared` fields. `make` gets the `own`
  /// ones.
  Prototype(nb::handle example, const std::vector<std::string>& own, const std::vector<std::string>& shared)
      : type_(nb::borrow(example.type())) {
    for (const std::string& name : own) own_.push_back(type_.attr(name.c_str()));
    for (const std::string& name : shared)
      shared_.emplace_back(type_.attr(name.c_str()), example.attr(name.c_str()));
  }

  [[nodiscard]] nb::object make(std::initializer_list<nb::handle> own) const {
    nb::object made = nb::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type_.ptr()), 0));
    if (!made.is_valid()) throw nb::python_error();
    for (std::size_t place = 0; const nb::handle value : own) set(own_.at(place++), made, value);
    for (const auto& [field, value] : shared_) set(field, made, value);
    return made;
  }

 private:
  // A field is the descriptor of one of the class's `__slots__`.
  static void set(nb::handle field, nb::handle object, nb::handle value) {
    static const auto setter =
        reinterpret_cast<descrsetfunc>(PyType_GetSlot(&PyMemberDescr_Type, Py_tp_descr_set));
    if (setter(field.ptr(), object.ptr(), value.ptr()) != 0) throw nb::python_error();
  }

  nb::object type_;
  std::vector<nb::object> own_;
  std::vector<std::pair<nb::object, nb::object>> shared_;
};

}  // namespace framecast::python
