"""Compile the GPU's kernels to PTX with NVRTC, which needs no GPU.

pip install cupy-cuda12x nvidia-cuda-nvrtc-cu12
python tests/kernels/compile_cuda.py
"""

from cupy.cuda import nvrtc

from refluid.backends.cuda.launch import C_TYPES, source

for dtype in C_TYPES:
    program = nvrtc.createProgram(source(dtype), "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=compute_90"])
    finally:
        print(nvrtc.getProgramLog(program), end="")
    print(f"{dtype}: compiled {nvrtc.getPTX(program).count(b'.entry')} kernels")
