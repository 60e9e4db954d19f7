"""Metal runs only on a Mac. Here its source is written for each yardstick model, and parsed."""

import runpy
import shutil
import subprocess

import jax
import pytest
from support.commands import SHARED

from hasten.engines.portable.device import METAL
from hasten.engines.portable.kernels import Kernels
from hasten.engines.portable.program import Listing
from hasten.engines.regions import prepare_regions

WORKLOADS = SHARED / "yardstick/workloads.py"
MODELS = (
    """mnist_small mnist_cnn cifar_cnn all_cnn char_lstm resnet20 separable transformer tabular"""
)
CLANG = next(
    filter(None, map(shutil.which, ["clang++", *(f"clang++-{n}" for n in range(14, 24))])), None
)
# Enough of Metal's library for a C++ compiler to check names and types.
LIBRARY = """
#define kernel
#define device
#define constant const
#define threadgroup static
#define NAN __builtin_nanf("")
#define INFINITY __builtin_inff()
using uchar = unsigned char; using ushort = unsigned short; using uint = unsigned;
struct uint3 { uint operator[](int); };
struct float4 { float x, y, z, w; float4(float); float4(float, float, float, float); };
namespace metal {
    enum class mem_flags { mem_threadgroup };
    void threadgroup_barrier(mem_flags);
    template <class To, class From> To as_type(From) requires (sizeof(To) == sizeof(From));
    template <class T> T fma(T, T, T);
    float sqrt(float), fabs(float), pow(float, float), copysign(float, float);
    uint rotate(uint, uint);
}
"""


@pytest.mark.skipif(not WORKLOADS.exists(), reason="there is no ../shared/yardstick")
@pytest.mark.parametrize("name", MODELS.split())
def test_source_of_a_training_step(name, tmp_path):
    work = runpy.run_path(WORKLOADS)[name]()
    batch = (work.x[: work.batch_size], work.y[: work.batch_size])
    work.model._symbolic_build(data_batch=batch)
    step = jax.make_jaxpr(work.model.train_step)(work.model._get_jax_state(*[True] * 4), batch)
    launches = set()

    def pick(candidates):
        launches.update((each, tuple(range(len(each.buffers)))) for each in candidates[1:])
        return candidates[0]

    def render(graph, reusable):
        listing = Listing(graph, Kernels(METAL, pick), reusable)
        launches.update((launch, bases) for launch, _, bases, _ in listing.calls)

    assert not prepare_regions(step, {}, render).fallbacks

    sources = {launch.source(METAL.dialect, bases) for launch, bases in launches}
    assert any("void contraction" in each and "BARRIER;" in each for each in sources)
    assert not any("[[buffer(31)]]" in each or "__" in each for each in sources)
    if CLANG:
        (tmp_path / "metal_stdlib").write_text(f"#pragma once\n{LIBRARY}")
        parts = (
            each.replace("KERNEL void ", f"KERNEL void k{n}") for n, each in enumerate(sources)
        )
        command = [CLANG, "-std=c++20", "-fsyntax-only", "-w", "-xc++", f"-I{tmp_path}", "-"]
        done = subprocess.run(command, input="".join(parts), text=True, capture_output=True)
        assert (done.returncode, done.stderr[:2000]) == (0, "")
