"""Give a graph that Numba has compiled the C signature of a log density at one point.

The adapter is written as LLVM instructions, for two reasons. It calls the graph by its address, so LLVM does not
optimise the graph a second time. And it turns any exception into a status, which Numba's `try` cannot do: for an
exception from a Python Op, whether `except` runs is undefined, and Python's error indicator stays set either way.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ppl_models.compilation.c_interface import FAILED, INTERRUPTED, LOG_DENSITY_SIGNATURE, SUCCEEDED


def compile_graph_adapter(graph: Any, parameter_count: int, first_table_index: int) -> Any:
    """Compile the C function for `graph`, a Numba `CompileResult` that returns (log density, *gradients).

    From `first_table_index`, the address table has each argument's address and then its shape. The first
    `parameter_count` arguments are views of the point, and have a byte offset in place of an address.
    """
    argument_types, result_type = graph.signature.args, graph.signature.return_type
    address = graph.library.get_pointer_to_function(graph.fndesc.llvm_func_name)

    @intrinsic
    def call_graph(typing_context: Any, *pointer_types: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            point, gradient, value, table = cgutils.unpack_tuple(builder, values[0])
            entries = (builder.load(cgutils.gep(builder, table, index)) for index in count(first_table_index))
            point_address, zero = builder.ptrtoint(point, cgutils.intp_t), cgutils.intp_t(0)
            arguments = [
                _load_array(context, builder, array_type, point_address if index < parameter_count else zero, entries)
                for index, array_type in enumerate(argument_types)
            ]
            function_type = context.call_conv.get_function_type(result_type, argument_types)
            function = builder.inttoptr(cgutils.intp_t(address), function_type.as_pointer())
            call_status, result = context.call_conv.call_function(
                builder, function, result_type, argument_types, arguments
            )
            status = cgutils.alloca_once_value(builder, cgutils.intp_t(FAILED))
            with builder.if_then(call_status.is_ok, likely=True):
                outputs = list(zip(result_type, cgutils.unpack_tuple(builder, result), strict=True))
                _store_outputs(context, builder, outputs[:1], value)
                _store_outputs(context, builder, outputs[1:], gradient)
                context.nrt.decref(builder, result_type, result)
                builder.store(cgutils.intp_t(SUCCEEDED), status)
            with builder.if_then(call_status.is_python_exc, likely=False):
                _clear_python_error(context.get_python_api(builder), builder, status)
            return builder.load(status)

        return types.int64(types.StarArgTuple.from_types(pointer_types)), generate_code

    adapter = numba.cfunc(LOG_DENSITY_SIGNATURE)(
        lambda _, x, gradient, value, table: call_graph(x, gradient, value, table)
    )
    adapter.graph = graph  # keeps the Python Ops alive
    return adapter


def _load_array(context: Any, builder: Any, array_type: Any, base_address: Any, entries: Iterator[Any]) -> Any:
    """Emit a C-contiguous view whose offset from `base_address` and whose shape are the next `entries`."""
    array = context.make_array(array_type)(context, builder)
    data = builder.inttoptr(builder.add(base_address, next(entries)), array.data.type)
    shape = [next(entries) for _ in range(array_type.ndim)]
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))]
    for length in reversed(shape):
        strides.insert(0, builder.mul(strides[0], length))
    context.populate_array(array, data=data, shape=shape, strides=strides[1:], itemsize=strides[-1], meminfo=None)
    return array._getvalue()


def _store_outputs(context: Any, builder: Any, outputs: list[tuple[Any, Any]], target: Any) -> None:
    """Emit code that writes the elements of each (type, array or scalar) to the doubles at `target`, in C order."""
    cursor = cgutils.alloca_once_value(builder, target)

    def store_element(element: Any, element_type: Any) -> None:
        builder.store(context.cast(builder, element, element_type, types.double), pointer := builder.load(cursor))
        builder.store(cgutils.gep(builder, pointer, 1), cursor)

    for output_type, output in outputs:
        if not isinstance(output_type, types.Array):
            store_element(output, output_type)
            continue
        array = context.make_array(output_type)(context, builder, output)
        with cgutils.loop_nest(builder, cgutils.unpack_tuple(builder, array.shape), cgutils.intp_t) as indices:
            pointer = cgutils.get_item_pointer(context, builder, output_type, array, indices)
            store_element(context.unpack_value(builder, output_type.dtype, pointer), output_type.dtype)


def _clear_python_error(api: Any, builder: Any, status: Any) -> None:
    """Emit code that clears a pending `Exception`, and stores INTERRUPTED in `status` for any other error."""
    gil_state = api.gil_ensure()
    function_type = ir.FunctionType(cgutils.int32_t, [api.pyobj])
    match_exception = cgutils.get_or_insert_function(builder.module, function_type, "PyErr_ExceptionMatches")
    is_exception = cgutils.is_not_null(builder, builder.call(match_exception, [api.get_c_object("PyExc_Exception")]))
    # On a thread that Python did not start, such as the sampler's, the error was discarded with the thread state.
    is_discarded = cgutils.is_null(builder, api.err_occurred())
    with builder.if_else(builder.or_(is_exception, is_discarded)) as (if_recoverable, otherwise):
        with if_recoverable:
            api.err_clear()
        with otherwise:
            builder.store(cgutils.intp_t(INTERRUPTED), status)
    api.gil_release(gil_state)
