#include "python/arrays.h"

#include <cstring>

namespace {

// By element: the letters by which NumPy may name it. Its size tells the integers apart.
const char *letters_of(ws_type type) {
    if (type >= WS_I8 && type <= WS_U64) return type <= WS_I64 ? "bhilq" : "BHILQ";
    return type == WS_F32 ? "f" : type == WS_F64 ? "d" : type == WS_BOOL ? "?" : type == WS_STRING ? "O" : "";
}

// The starts of NumPy's own structures, which stay as they are throughout NumPy 2. The buffer protocol would give the
// same, but it builds a format string for each array, and a request may have hundreds.
struct Descriptor {
    PyObject head;
    PyTypeObject *scalar_type;
    char kind, letter, byte_order, unused;
    int number;
    uint64_t flags;
    Py_ssize_t element_bytes;
};

struct ArrayObject {
    PyObject head;
    void *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    Descriptor *descriptor;
    int flags;
};

constexpr int C_CONTIGUOUS = 1;

bool holds(const ArrayObject &array, ws_type type) {
    const Descriptor &element = *array.descriptor;
    return array.flags & C_CONTIGUOUS && element.letter && std::strchr(letters_of(type), element.letter) &&
           element.byte_order != '>' && element.element_bytes == ws_types[type].block_bytes &&
           (uintptr_t(array.data) & uintptr_t(element.element_bytes - 1)) == 0;
}

// These live as long as the process.
struct NumPy {
    PyObject *array_type = nullptr, *empty, *dtypes[WS_STRING + 1];
};

const NumPy &numpy() {
    static NumPy found;
    if (found.array_type) return found;
    nb::module_ module = nb::module_::import_("numpy");
    nb::list dtypes(nb::module_::import_("woodstar.runtime.plan").attr("DTYPES").attr("values")());
    for (int type = 0; type <= WS_STRING; type++) found.dtypes[type] = nb::object(dtypes[type]).release().ptr();
    found.empty = nb::object(module.attr("empty")).release().ptr();
    found.array_type = nb::object(module.attr("ndarray")).release().ptr();
    return found;
}

[[noreturn]] void refuse_layout(const ws_port &port) {
    PyErr_Format(PyExc_TypeError, "The input '%s' must be a contiguous array of %s.", port.name,
                 ws_types[port.operand.type].name);
    throw nb::python_error();
}

} // namespace

void Inputs::read_strings(const ws_port &port, ws_tensor &tensor, ws_string *into, ws_text *text) {
    PyObject **items = (PyObject **)tensor.data;
    for (int64_t i = 0, count = ws_count(&tensor); i < count; i++) {
        PyObject *item = items[i] ? items[i] : Py_None;
        Py_ssize_t length = 0;
        const char *bytes = nullptr;
        if (PyBytes_Check(item))
            bytes = PyBytes_AS_STRING(item), length = PyBytes_GET_SIZE(item);
        else if (!PyUnicode_Check(item))
            check(ws_fail(WS_INVALID,
                          "The input '%.200s' must hold bytes or str, but its element %lld is of type %.80s.",
                          port.name, (long long)i, Py_TYPE(item)->tp_name));
        else if (!(bytes = PyUnicode_AsUTF8AndSize(item, &length)))
            PyErr_Clear(), check(ws_fail(WS_INVALID, "Element %lld of the input '%.200s' is not valid Unicode.",
                                         (long long)i, port.name));
        check(ws_text_add(text, bytes, size_t(length), &into[i]));
    }
    tensor.data = into;
}

const ws_tensor *Inputs::read(const nb::list &arrays, const ws_entry &entry, ws_text *text) {
    PyObject *array_type = numpy().array_type;
    size_t count = size_t(entry.input_count), string_count = 0;
    if (arrays.size() != count)
        check(ws_fail(WS_INVALID, "%s has %zu inputs, not %zu.", entry.name, count, arrays.size()));
    // A request's arrays are seldom in the cache. Asked for together, they arrive together.
    for (size_t i = 0; i < count; i++) __builtin_prefetch(&((ArrayObject *)PyList_GET_ITEM(arrays.ptr(), i))->flags);
    tensors.resize(count);
    for (size_t i = 0; i < count; i++) {
        const ws_port &port = entry.inputs[i];
        PyObject *array = PyList_GET_ITEM(arrays.ptr(), i);
        const ArrayObject &view = *(const ArrayObject *)array;
        ws_type type = ws_type(port.operand.type);
        // A subclass, such as a masked array, may mean something other than its buffer.
        if ((PyObject *)Py_TYPE(array) != array_type || !holds(view, type)) refuse_layout(port);
        __builtin_prefetch(view.data);
        held.push_back(nb::borrow(array));
        tensors[i] = {view.data, type, false, view.rank, {}};
        // With too many axes it is refused before anything reads its shape.
        for (int axis = 0; axis < view.rank && axis < WS_MAX_RANK; axis++) tensors[i].shape[axis] = view.shape[axis];
        if (type == WS_STRING && view.rank <= WS_MAX_RANK) string_count += size_t(ws_count(&tensors[i]));
    }
    if (strings.size() < string_count) strings.resize(string_count);
    ws_string *next = strings.data();
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].type != WS_STRING || tensors[i].rank > WS_MAX_RANK) continue;
        read_strings(entry.inputs[i], tensors[i], next, text);
        next += ws_count(&tensors[i]);
    }
    return tensors.data();
}

void Inputs::release() { held.clear(); }

nb::object to_array(const ws_tensor &tensor, const ws_text &text) {
    if (tensor.type > WS_STRING) check(ws_fail(WS_DAMAGED, "The plan gives an output in a type of weights."));
    nb::list shape;
    for (int axis = 0; axis < tensor.rank; axis++) shape.append(tensor.shape[axis]);
    nb::object array = nb::handle(numpy().empty)(shape, nb::handle(numpy().dtypes[tensor.type]));
    Py_buffer view;
    if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_WRITABLE)) throw nb::python_error();
    void *data = view.buf;
    size_t bytes = size_t(view.len);
    PyBuffer_Release(&view); // nothing else has the array yet, so its memory stays
    if (tensor.type != WS_STRING) return std::memcpy(data, tensor.data, bytes), array;
    for (int64_t i = 0, count = ws_count(&tensor); i < count; i++) {
        ws_span span = ws_text_read(&text, ((const ws_string *)tensor.data)[i]);
        PyObject *string = PyBytes_FromStringAndSize(span.bytes, Py_ssize_t(span.length));
        if (!string) throw nb::python_error();
        Py_XSETREF(((PyObject **)data)[i], string);
    }
    return array;
}
