"""CuPy's arrays and functions, computed by NumPy.

An array never turns into NumPy's silently, and a function takes none of NumPy's. There are only
the names and parameters listed here, which CuPy has too. CuPy wraps an index array that is out of
range round; here that is a failure. A call that gives no view counts as one launch.
"""

import inspect
import operator
import re
from types import SimpleNamespace

import numpy as np

from fake_cupy import device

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
    may_share_memory(a,b)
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
    diagonal(offset,axis1,axis2) dot(b,out) fill(value) flatten(order) max(axis,out,keepdims)
    mean(axis,dtype,out,keepdims) min(axis,out,keepdims) nonzero() prod(axis,dtype,out,keepdims)
    ravel(order) repeat(repeats,axis) reshape(a,b,c,d,e,f,g,h) round(decimals,out) sort(axis,kind)
    squeeze(axis) sum(axis,dtype,out,keepdims) swapaxes(axis1,axis2) take(indices,axis,out)
    trace(offset,axis1,axis2,dtype,out) transpose(a,b,c,d,e,f,g,h) var(axis,dtype,out,ddof,keepdims)
    view(dtype) put(indices,values) searchsorted(v,side,sorter)
"""
OPERATORS = """abs add and eq ge gt iadd invert le lt matmul mul ne neg or radd rmul sub truediv"""
ATTRIBUTES = """T mT dtype flags itemsize nbytes ndim shape size strides"""
NO_UFUNCS = {"isnat", "matmul", "matvec", "spacing", "vecdot", "vecmat"}
_ARRAYS = np.ndarray, np.generic
IN_PLACE = {"__iadd__", "at", "copyto", "fill", "put", "put_along_axis", "setitem"}
NOT_CAPTURABLE = {"__matmul__", "dot", "einsum", "matmul", "tensordot", "random", "repeat"}
NOT_CAPTURABLE |= {"concatenate", "stack"}  # these may upload
NOT_CAPTURABLE |= {"bincount", "compress", "flatnonzero", "nonzero", "unique"}  # these wait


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
        return _computed("getitem", operator.getitem, self, index)

    def __setitem__(self, index, value):
        _computed("setitem", operator.setitem, self, index, value)

    @property
    def data(self):
        return SimpleNamespace(ptr=device.address_of(self._memory))

    def get(self):
        device.transfer("downloads", self.nbytes)
        return self._memory.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def set(self, arr):
        assert (type(arr), arr.shape, arr.dtype) == (np.ndarray, self.shape, self.dtype)
        device.transfer("uploads", self.nbytes)
        self._memory[...] = arr


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype, copy=False)
    device.transfer("uploads", (memory := np.array(a, dtype)).nbytes)
    return ndarray(device.allocated(memory))


def _each(function, value):
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_each(function, v) for v in value)
    return function(value)


def _computed(name, function, /, *args, **named):
    given = []

    def unwrapped(value):
        if isinstance(value, np.ndarray):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if isinstance(value, ndarray):
            given.append(value._memory)
        return value._memory if isinstance(value, ndarray) else value

    args, named = _each(unwrapped, args), {k: _each(unwrapped, v) for k, v in named.items()}

    def call():
        try:
            return function(*args, **named)
        except IndexError as error:
            if "out of bounds for" in str(error) and "array(" in repr(args[1:]):
                raise WouldWrapRound(error) from None
            raise

    if name in NOT_CAPTURABLE and device.capturing():
        raise NotImplementedError(f"{name} during a stream capture")
    target = args[0] if name in IN_PLACE or function is np.ndarray.sort else named.get("out")
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        target = args[-1]
    if target is not None:
        device.launch(name, call)
        return ndarray(target)

    result = call()
    if not isinstance(result, _ARRAYS):
        return _each(lambda part: ndarray(part) if isinstance(part, _ARRAYS) else part, result)
    result = np.asarray(result)
    if not any(device.owner_of(result) is device.owner_of(memory) for memory in given):
        device.allocated(result)
        if name.startswith("empty") or device.capturing():
            result[...] = np.nan if result.dtype.kind == "f" else 111  # as it was left
        if not name.startswith("empty"):
            device.launch(name, lambda: np.copyto(result, call()), is_done=True)
        if name in ("concatenate", "stack"):  # CuPy may copy each part by itself
            device.counts["launches"] += len(given) - 1
    return ndarray(result)


def _offered(function, parameters):
    """A function of NumPy's that takes these parameters and device arrays only."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in parameters if name])

    def offered(*args, **named):
        if named or len(args) > len(parameters):
            signature.bind_partial(*args, **named)
        return _computed(function.__name__, function, *args, **named)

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


def _attribute(name):
    def read(self):
        value = getattr(self._memory, name)
        return ndarray(value) if isinstance(value, np.ndarray) else value

    return property(read)


for _name, _parameters in _listed(METHODS):
    setattr(ndarray, _name, _offered(getattr(np.ndarray, _name), ["self", *_parameters]))
for _name in OPERATORS.split():
    setattr(ndarray, f"__{_name}__", _offered(getattr(np.ndarray, f"__{_name}__"), ["self", "b"]))
for _name in ATTRIBUTES.split():
    setattr(ndarray, _name, _attribute(_name))


def add_functions(cupy):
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
