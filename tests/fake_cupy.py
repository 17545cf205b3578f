"""A stand-in for CuPy 14 that needs no GPU. `install()` makes `import cupy` find it.

Its arrays never turn into NumPy's silently, and its functions take none of NumPy's. It has only
the names and parameters listed here, which CuPy has too. Kernels are compiled as C++ and run by one
thread. CuPy wraps an index array that is out of range round; here that is a failure.

    python tests/fake_cupy.py SCRIPT [ARGS]

runs a script on it, with a fall back to the host made an error.
"""

import ctypes
import functools
import inspect
import operator
import re
import runpy
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

FUNCTIONS = """
    append(arr,values,axis) arange(start,stop,step,dtype) array(obj,dtype,copy,order)
    argmax(a,axis,keepdims) argmin(a,axis,keepdims) lib.stride_tricks.as_strided(x,shape,strides)
    argsort(a,axis,kind) array_equal(a1,a2) ascontiguousarray(a,dtype) atleast_1d(a)
    broadcast_arrays(a,b,c) broadcast_to(array,shape) clip(a,a_min,a_max,out) column_stack(tup)
    concatenate(tup,axis,out,dtype) copyto(dst,src,casting,where) count_nonzero(a,axis)
    cross(a,b,axisa,axisb,axisc,axis) cumsum(a,axis,dtype,out) diag(v,k)
    diff(a,n,axis,prepend,append)
    einsum(subscripts,a,b,c,d,dtype,optimize) empty(shape,dtype,order) expand_dims(a,axis)
    empty_like(prototype,dtype,order,subok,shape) eye(N,M,k,dtype) flatnonzero(a) flip(a,axis)
    full(shape,fill_value,dtype,order) full_like(a,fill_value,dtype,order,subok,shape)
    hsplit(ary,indices_or_sections) hstack(tup,dtype) isclose(a,b,rtol,atol,equal_nan)
    isin(element,test_elements,assume_unique,invert) lexsort(keys) linalg.norm(x,ord,axis,keepdims)
    lib.stride_tricks.sliding_window_view(x,window_shape,axis) matmul(a,b,out)
    meshgrid(a,b,c,indexing)
    moveaxis(a,source,destination) nan_to_num(x,copy,nan,posinf,neginf) nonzero(a)
    ones(shape,dtype,order) ones_like(a,dtype,order,subok,shape) outer(a,b,out)
    pad(array,pad_width,mode,constant_values) partition(a,kth,axis) polyval(p,x)
    put_along_axis(arr,indices,values,axis) ravel(a,order) repeat(a,repeats,axis) reshape(a,shape)
    result_type(a,b,c) roll(a,shift,axis) searchsorted(a,v,side,sorter) shape(a) size(a)
    sort(a,axis,kind) split(ary,indices_or_sections,axis) stack(tup,axis,out,dtype)
    sum(a,axis,dtype,out,keepdims) take_along_axis(a,indices,axis) tensordot(a,b,axes) tile(A,reps)
    tril(m,k) triu(m,k) unique(ar,return_index,return_inverse,return_counts,axis) vdot(a,b)
    vstack(tup,dtype) where(condition,x,y) zeros(shape,dtype,order)
    zeros_like(a,dtype,order,subok,shape) random.random(size,dtype) bincount(x,weights,minlength)
"""
METHODS = """
    all(axis,out,keepdims) any(axis,out,keepdims) argmax(axis,keepdims) argmin(axis,keepdims)
    argpartition(kth,axis) argsort(axis,kind) astype(dtype,order,copy) clip(min,max,out)
    compress(condition,axis,out) copy(order) cumprod(axis,dtype,out) cumsum(axis,dtype,out)
    diagonal(offset,axis1,axis2) dot(b,out) fill(value) flatten(order) item() max(axis,out,keepdims)
    mean(axis,dtype,out,keepdims) min(axis,out,keepdims) nonzero() prod(axis,dtype,out,keepdims)
    ravel(order) repeat(repeats,axis) reshape(a,b,c,d,e,f,g,h) round(decimals,out) sort(axis,kind)
    squeeze(axis) sum(axis,dtype,out,keepdims) swapaxes(axis1,axis2) take(indices,axis,out) tolist()
    trace(offset,axis1,axis2,dtype,out) transpose(a,b,c,d,e,f,g,h) var(axis,dtype,out,ddof,keepdims)
    view(dtype) put(indices,values) searchsorted(v,side,sorter)
"""
OPERATORS = """abs add and eq ge gt iadd invert le lt matmul mul ne neg or radd rmul sub truediv"""
NO_UFUNCS = {"isnat", "matmul", "matvec", "spacing", "vecdot", "vecmat"}
ON_THE_HOST = """
    #define __global__
    #define __device__ static
    #define exp __builtin_exp
    #define tanh __builtin_tanh
    static const struct { unsigned x; } blockIdx{0}, threadIdx{0}, blockDim{1}, gridDim{1};
"""

traffic = Counter()
"""Bytes that went "up" to the device and "down" from it, and the launches of each kernel."""


class WouldWrapRound(BaseException):
    """An index array is out of range. No handler is meant to catch this."""


class ndarray:
    __array_ufunc__ = __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, memory):
        self._memory = np.asarray(memory)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._memory)

    def __getitem__(self, index):
        return _out(_indexing(operator.getitem, self._memory, _in(index)))

    def __setitem__(self, index, value):
        _indexing(operator.setitem, self._memory, _in(index), _in(value))

    def get(self):
        traffic["down"] += self.nbytes
        return self._memory.copy()


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype, copy=False)
    traffic["up"] += (memory := np.array(a, dtype)).nbytes
    return ndarray(memory)


def _in(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_in, value))
    return value._memory if isinstance(value, ndarray) else value


def _out(value):
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_out, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def _indexing(function, *args, **named):
    try:
        return function(*args, **named)
    except IndexError as error:
        if "out of bounds for" in str(error) and "array(" in repr(args[1:]):
            raise WouldWrapRound(error) from None
        raise


def _offered(function, parameters):
    """A function of NumPy's that takes these parameters and device arrays only."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in parameters if name])

    def offered(*args, **named):
        signature.bind_partial(*args, **named)
        return _out(_indexing(function, *map(_in, args), **{k: _in(v) for k, v in named.items()}))

    return offered


def _listed(table):
    return [(name, given.split(",")) for name, given in re.findall(r"([\w.]+)\((.*?)\)", table)]


def _ufunc(function):
    offered = _offered(function, ["a", "b", "c", "out", "dtype", "casting"])
    offered.outer = _offered(function.outer, ["A", "B"])
    if function in (np.add, np.subtract, np.maximum, np.minimum):
        offered.at = _offered(function.at, ["a", "indices", "b"])
    if function is np.add:
        offered.reduceat = _offered(function.reduceat, ["array", "indices", "axis", "dtype"])
    return offered


@functools.cache
def _compiled(code):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = ["c++", "-shared", "-fPIC", "-Wall", "-Werror", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=ON_THE_HOST + code, text=True, check=True)
        return ctypes.CDLL(str(library))


class RawModule:
    def __init__(self, *, code):
        self.code = code

    def get_function(self, name):
        declared = re.search(rf"KERNEL {name}\((.*?)\)", self.code, re.DOTALL)[1].split(",")
        floats = np.dtype("float32" if "typedef float T" in self.code else "float64")

        def passed(parameter, value):
            dtype = np.dtype("int64") if "Index" in parameter else floats
            if isinstance(value, ndarray):
                assert "*" in parameter and value.dtype == dtype and value.flags.c_contiguous
                return ctypes.c_void_p(value._memory.ctypes.data)
            assert (
                value.dtype == np.int64 and not value if "*" in parameter else value.dtype == dtype
            )
            return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())

        def kernel(grid, block, args):
            assert min(*grid, *block) > 0
            traffic[name] += 1
            getattr(_compiled(self.code), name)(
                *(passed(*p) for p in zip(declared, args, strict=True))
            )

        return kernel


for _name, _parameters in _listed(METHODS):
    setattr(ndarray, _name, _offered(getattr(np.ndarray, _name), ["self", *_parameters]))
for _name in OPERATORS.split():
    setattr(ndarray, f"__{_name}__", _offered(getattr(np.ndarray, f"__{_name}__"), ["self", "b"]))
for _name in (
    "T",
    "mT",
    "dtype",
    "flags",
    "itemsize",
    "nbytes",
    "ndim",
    "shape",
    "size",
    "strides",
):
    setattr(ndarray, _name, property(lambda self, name=_name: _out(getattr(self._memory, name))))


def _module():
    cupy = ModuleType("cupy")
    cupy.ndarray, cupy.asarray, cupy.RawModule = ndarray, asarray, RawModule
    runtime = SimpleNamespace(getDeviceCount=lambda: 1)
    cupy.cuda = SimpleNamespace(Device=nullcontext, runtime=runtime)
    for name, function in vars(np).items():
        if isinstance(function, np.ufunc) and name not in NO_UFUNCS:
            setattr(cupy, name, _ufunc(function))
    numpy = SimpleNamespace(**vars(np) | {"random": np.random.default_rng(0)})
    numpy.bincount = lambda x, weights, minlength: np.bincount(x, weights, minlength or 0)
    for path, parameters in _listed(FUNCTIONS):
        *packages, name = path.split(".")
        holder = cupy
        for package in packages:
            holder = vars(holder).setdefault(package, SimpleNamespace())
        setattr(holder, name, _offered(operator.attrgetter(path)(numpy), parameters))
    return cupy


CUPY = _module()


def install():
    sys.modules["cupy"] = CUPY


if __name__ == "__main__":
    import refluid
    from refluid.runtime.device import HostFallbackWarning

    install()
    refluid.install()
    warnings.simplefilter("error", HostFallbackWarning)
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
