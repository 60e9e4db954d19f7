"""The few places where OpenCL C and Metal's language differ."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """The strings with braces are filled in with `format`. The `preamble` names the rest alike."""

    preamble: str
    buffer: str
    table: str
    call: str
    positions: tuple[str, ...]
    vector: str
    bitcast: str
    most_buffers: int


# Contraction is off so that a value has the same bits in each kernel that computes it.
OPENCL = Dialect(
    preamble="""#pragma OPENCL FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Weverything"
#define KERNEL __kernel
#define GLOBAL __global
#define SHARED __local
#define GROUP(axis) ((int)get_group_id(axis))
#define ITEM(axis) ((int)get_local_id(axis))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
""",
    buffer="__global uchar* base{0}",
    table="__global const uint* table",
    call="uint call",
    positions=(),
    vector="({0})({1})",
    bitcast="as_{0}({1})",
    most_buffers=100,  # Every device takes 1,024 bytes of arguments.
)
METAL = Dialect(
    preamble="""#include <metal_stdlib>
using namespace metal;
#pragma clang fp contract(off)
#define KERNEL kernel
#define GLOBAL device
#define SHARED threadgroup
#define GROUP(axis) ((int)group[axis])
#define ITEM(axis) ((int)item[axis])
#define BARRIER threadgroup_barrier(mem_flags::mem_threadgroup)
""",
    buffer="device uchar* base{0} [[buffer({0})]]",
    table="const device uint* table [[buffer({0})]]",
    call="constant uint& call [[buffer({0})]]",
    positions=(
        "uint3 group [[threadgroup_position_in_grid]]",
        "uint3 item [[thread_position_in_threadgroup]]",
    ),
    vector="{0}({1})",
    bitcast="as_type<{0}>({1})",
    most_buffers=29,  # Of 31, beside the table and the call.
)
