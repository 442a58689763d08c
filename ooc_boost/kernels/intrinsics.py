"""Processor instructions that numba does not emit by itself. Only kernels can call these."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

VECTOR_BYTES = 32
RUN_BINS = 32
SPARE_ROWS = 8
# (256, SPARE_ROWS): for each byte, the positions of its set bits, followed by the others.
_IS_CLEAR = ~np.arange(256)[:, None] >> np.arange(SPARE_ROWS) & 1
SET_BITS = np.argsort(_IS_CLEAR, kind="stable").astype(np.uint16)
_WORD = ir.IntType(32)


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """Return the pointer to an array's first item."""
    return context.make_array(kind)(context, builder, array).data


def _repeated(builder: Any, value: Any, kind: Any) -> Any:
    """Return a vector of type `kind` that has the integer `value` in every lane."""
    vector = builder.insert_element(kind(None), builder.trunc(value, kind.element), _WORD(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_WORD, kind.count)(None))


def _shuffled(builder: Any, low: Any, high: Any, lanes: Sequence[int]) -> Any:
    """Return those `lanes` of two vectors, which are numbered end to end."""
    return builder.shuffle_vector(low, high, ir.VectorType(_WORD, len(lanes))(list(lanes)))


@intrinsic
def _prefetch(context: Any, array: Any, offset: Any) -> Any:
    """Start loading the byte at `offset` in `array` into the L2 cache. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        first = builder.bitcast(_data(context, builder, array, arguments[0]), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, _WORD, _WORD, _WORD])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_reading = _WORD(0)
        outer_levels = _WORD(2)
        as_data = _WORD(1)
        address = builder.gep(first, [arguments[1]])
        builder.call(function, [address, for_reading, outer_levels, as_data])
        return context.get_dummy_value()

    return types.void(array, types.uint64), generate


@intrinsic
def _add_pair(context: Any, sums: Any, index: Any, gradient: Any, hessian: Any) -> Any:
    """Add to the `index`-th pair of int64 in `sums`, with one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair_type = ir.VectorType(ir.IntType(64), 2)
        data = _data(context, builder, sums, arguments[0])
        address = builder.gep(builder.bitcast(data, pair_type.as_pointer()), [arguments[1]])
        pair = ir.Constant(pair_type, None)
        for lane in range(2):
            pair = builder.insert_element(pair, arguments[2 + lane], _WORD(lane))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)
        return context.get_dummy_value()

    return types.void(sums, types.uint64, types.int64, types.int64), generate


@intrinsic
def _sum_run(context: Any, histogram: Any, first: Any) -> Any:
    """Sum `RUN_BINS` pairs of int64 in `histogram`, from the pair `first` on.

    Returns the sums of g and of h, and then the sums of only their positive values.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def fold(vector: Any) -> list[Any]:
            """Add the vector's halves together until one pair is left."""
            while (half := vector.type.count // 2) > 1:
                low = _shuffled(builder, vector, vector, range(half))
                high = _shuffled(builder, vector, vector, range(half, 2 * half))
                vector = builder.add(low, high)
            return [builder.extract_element(vector, _WORD(lane)) for lane in range(2)]

        kind = ir.VectorType(ir.IntType(64), 2 * RUN_BINS)
        offset = builder.add(arguments[1], arguments[1])
        address = builder.gep(_data(context, builder, histogram, arguments[0]), [offset])
        sums = builder.load(builder.bitcast(address, kind.as_pointer()), align=8)
        positives = builder.select(builder.icmp_signed(">", sums, kind(None)), sums, kind(None))
        return context.make_tuple(builder, signature.return_type, [*fold(sums), *fold(positives)])

    four_sums = types.UniTuple(types.int64, 4)  # type: ignore[no-untyped-call]
    return four_sums(histogram, types.uint64), generate


@intrinsic
def _interleave(context: Any, columns: Any, first: Any, words: Any) -> Any:
    """Write a uint32 to `words` for each of `VECTOR_BYTES` rows from `first` on.

    Its bytes, from the lowest, are the row's in each of the four uint8 `columns`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def vector_at(kind: Any, array: Any, count: int) -> Any:
            address = builder.gep(_data(context, builder, kind, array), [arguments[1]])
            return builder.bitcast(address, ir.VectorType(ir.IntType(8), count).as_pointer())

        arrays = [builder.extract_value(arguments[0], lane) for lane in range(4)]
        addresses = [vector_at(columns.dtype, array, VECTOR_BYTES) for array in arrays]
        a, b, c, d = (builder.load(address, align=1) for address in addresses)
        end_to_end = range(2 * VECTOR_BYTES)
        by_row = [lane * VECTOR_BYTES + row for row in range(VECTOR_BYTES) for lane in range(4)]
        low = _shuffled(builder, a, b, end_to_end)
        high = _shuffled(builder, c, d, end_to_end)
        result = _shuffled(builder, low, high, by_row)
        builder.store(result, vector_at(words, arguments[2], 4 * VECTOR_BYTES), align=1)
        return context.get_dummy_value()

    return types.void(columns, types.uint64, words), generate


@intrinsic
def _rows_within(context: Any, positions: Any, first: Any, low: Any, span: Any) -> Any:
    """Return a mask of the `VECTOR_BYTES` rows from `first` on, one bit for each.

    A bit is set if the row's position is from `low` to `low + span`, inclusive.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(positions.dtype), VECTOR_BYTES)
        address = builder.gep(_data(context, builder, positions, arguments[0]), [arguments[1]])
        nodes = builder.load(builder.bitcast(address, kind.as_pointer()), align=1)
        # Positions below `low` wrap around, so one comparison checks both ends.
        steps = builder.sub(nodes, _repeated(builder, arguments[2], kind))
        is_within = builder.icmp_unsigned("<=", steps, _repeated(builder, arguments[3], kind))
        return builder.zext(builder.bitcast(is_within, ir.IntType(VECTOR_BYTES)), ir.IntType(64))

    return types.uint64(positions, types.uint64, types.uint64, types.uint64), generate


@intrinsic
def _append_rows(context: Any, mask: Any, first: Any, set_bits: Any, rows: Any, count: Any) -> Any:
    """Append `first + i` to the uint16 `rows[count:]` for each bit `i` in `mask`. Return the count.

    `mask` is from `rows_within`, and `set_bits` is `SET_BITS`. It always stores `SPARE_ROWS` items
    at a time, so `rows` needs that much spare room.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.IntType(16), SPARE_ROWS)
        table = builder.bitcast(_data(context, builder, set_bits, arguments[2]), kind.as_pointer())
        out = _data(context, builder, rows, arguments[3])
        bits, first_row, _, _, end = arguments
        firsts = _repeated(builder, first_row, kind)
        for shift in range(0, VECTOR_BYTES, SPARE_ROWS):
            byte = builder.and_(builder.lshr(bits, bits.type(shift)), bits.type(0xFF))
            found = builder.load(builder.gep(table, [byte]), align=1)
            found = builder.add(found, builder.add(firsts, kind([shift] * SPARE_ROWS)))
            place = builder.bitcast(builder.gep(out, [end]), kind.as_pointer())
            builder.store(found, place, align=1)
            end = builder.add(end, builder.ctpop(byte))
        return end

    return types.uint64(types.uint64, types.uint64, set_bits, rows, types.uint64), generate


# A call leaves out the first parameter, which a type checker cannot know.
prefetch: Any = _prefetch
add_pair: Any = _add_pair
sum_run: Any = _sum_run
interleave: Any = _interleave
rows_within: Any = _rows_within
append_rows: Any = _append_rows
