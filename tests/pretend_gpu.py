"""Lets a machine without a GPU run the code that is written for one.

Every tensor really lives on the CPU. Those that were sent to "cuda" carry a tag on their storage, so that views share
it, and are held to CUDA's rules on where arguments must be. Results therefore equal the CPU's, bit for bit. This finds
a forgotten `.to(device)` or `.cpu()`. It says nothing about speed, rounding, memory or several GPUs.
"""

import threading
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

GPU, HOST = torch.device("cuda:0"), torch.device("cpu")
TAG = "is_on_the_pretend_gpu"
DISGUISE = {"device": GPU, "is_cuda": True, "is_cpu": False}

# Operators, by their names in ATen.
TAKE_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")
JOIN = ("cat", "stack")
ANSWER_THE_HOST = ("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2", "unique_dim")


@dataclass
class Log:
    faults: list[str] = field(default_factory=list)  # kept, as the code under test may swallow the exception
    launches: int = 0  # operators that compute on the GPU, which is about the number of kernels
    waits: int = 0  # times that the host would stand still until the GPU has caught up

    def refuse(self, error):
        libraries = Path(torch.__file__).parents[1]
        own = [
            frame
            for frame in traceback.extract_stack()
            if frame.filename != __file__ and not Path(frame.filename).is_relative_to(libraries)
        ]
        self.faults.append(f"{own[-1].filename}:{own[-1].lineno}: {error}")
        raise error


def _memory_of(tensor):
    functorch = torch._C._functorch
    if functorch.is_functorch_wrapped_tensor(tensor):  # Under vmap a tensor is a wrapper with no storage.
        return _memory_of(functorch.get_unwrapped(tensor))
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def _tagged(tensor):
    return vars(_memory_of(tensor)).get(TAG, False)


def _tensors_in(*things):
    found = [thing for thing in things if isinstance(thing, torch.Tensor)]
    for thing in things:
        if isinstance(thing, list | tuple):
            found += _tensors_in(*thing)
    return found


def _place(result, on_gpu):
    for tensor in _tensors_in(result):
        vars(_memory_of(tensor))[TAG] = on_gpu
    return result


def _means_gpu(device):
    return type(device) is int or str(device).startswith("cuda")


class _GeneratorKind(type(torch.Generator)):
    def __instancecheck__(cls, thing):  # PyTorch's default generator was made before the swap.
        return isinstance(thing, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_GeneratorKind):
    """Draws the CPU's numbers, whichever device it claims."""

    device = HOST

    def __new__(cls, device=HOST):
        return super().__new__(cls, "cpu")

    def __init__(self, device=HOST):
        self.device = GPU if _means_gpu(device) else HOST


class _Rules(TorchDispatchMode):
    """Sees each operator, including those of a backward pass, and decides where its result is."""

    def __init__(self, log):
        super().__init__()
        self.log = log
        self.suspended = False
        self.new_tensors_on_gpu = False  # C++ makes its temporaries beside the arguments, which it takes for the CPU.

    def exempt(self, function, *args, **kwargs):
        self.suspended = True
        try:
            return function(*args, **kwargs)
        finally:
            self.suspended = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if self.suspended:
            return operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        # `lift_fresh` receives a tensor that was just made from Python's numbers.
        inputs = [] if name == "lift_fresh" else _tensors_in(*args, *kwargs.values())
        if not (any(map(_tagged, inputs)) if inputs else self.new_tensors_on_gpu):
            return operator(*args, **kwargs)
        if inputs and operator.is_view:
            return operator(*args, **kwargs)
        if name == "copy_":  # It may cross between devices, and its destination stays where it is.
            self.log.waits += _tagged(args[0]) != _tagged(args[1])
            self.log.launches += _tagged(args[0]) == _tagged(args[1])
            return operator(*args, **kwargs)
        self._check(name, args, inputs)
        self.log.launches += "empty" not in name and name not in ("lift_fresh", "_local_scalar_dense", "_unsafe_view")
        return _place(operator(*args, **kwargs), on_gpu=True)

    def _check(self, name, args, inputs):
        indices = _tensors_in(args[1]) if name in TAKE_INDICES else []
        exempt = {id(index) for index in indices}
        for tensor in inputs:
            if _tagged(tensor) or id(tensor) in exempt:
                continue
            # A single number may come from the host, unless it is written to or becomes part of the result.
            written = tensor is args[0] and name.endswith("_")
            if tensor.ndim or written or name in JOIN:
                self.log.refuse(RuntimeError(f"{name} was given tensors on two devices, cuda:0 and cpu."))
        # The host must learn how many a mask selects, and must send its own indices over.
        self.log.waits += sum(index.dtype == torch.bool or not _tagged(index) for index in indices)
        self.log.waits += name in ANSWER_THE_HOST


class _Crossing(torch.autograd.Function):
    """A copy to the other device, whose gradient crosses back."""

    @staticmethod
    def forward(context, tensor, rules):
        context.rules = rules
        rules.log.waits += 1
        return _place(rules.exempt(tensor.clone), not _tagged(tensor))

    @staticmethod
    def backward(context, gradient):
        return _Crossing.apply(gradient, context.rules), None


class _Facade(TorchFunctionMode):
    """Sees each call from Python, and keeps the word "cuda" from reaching a PyTorch that may be built without it."""

    def __init__(self, rules):
        super().__init__()
        self.rules, self.log = rules, rules.log

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        match getattr(function, "__name__", None):
            case "__get__":
                attribute = getattr(function.__self__, "__name__", None)
                return DISGUISE[attribute] if attribute in DISGUISE and _tagged(args[0]) else function(*args)
            case "__set__" | "device" | "_parse_to" | "_has_compatible_shallow_copy_type":
                return function(*args, **kwargs)
            case "to":
                return self._to(*args, **kwargs)
            case "type_as":
                return self._to(*args)
            case "cpu":
                return self._to(args[0], HOST)
            case "cuda":
                return self._to(args[0], GPU)
            case "numpy" | "__array__" if _tagged(args[0]) and not kwargs.get("force"):
                return self.log.refuse(TypeError("NumPy cannot read a tensor on cuda:0. Call .cpu() first."))
            case "tolist" | "__repr__" if _tagged(args[0]):
                self.log.waits += 1
                return self.rules.exempt(function, *args, **kwargs)
            case "__deepcopy__":
                return _place(self.rules.exempt(function, *args, **kwargs), _tagged(args[0]))
            case "tensor" | "as_tensor" | "asarray" if kwargs.get("device") is not None:
                return self._to(function(*args, **kwargs | {"device": HOST}), kwargs["device"])
        return self._compute(function, args, kwargs)

    def _to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], torch.Tensor):
            args = GPU if _tagged(args[0]) else HOST, args[0].dtype
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(device)
        if device is not None and _means_gpu(device) != _tagged(tensor):
            tensor, copy = _Crossing.apply(tensor, self.rules), False
        return tensor.to(dtype=dtype, copy=copy, memory_format=layout or torch.preserve_format)

    def _compute(self, function, args, kwargs):
        named = kwargs.get("device")
        on_gpu = any(map(_tagged, _tensors_in(*args, *kwargs.values()))) if named is None else _means_gpu(named)
        if named is not None and on_gpu:
            kwargs = kwargs | {"device": HOST}
        if (generator := kwargs.get("generator")) is not None and _means_gpu(generator.device) != on_gpu:
            self.log.refuse(RuntimeError(f"A generator on {generator.device} cannot draw for another device."))
        before, self.rules.new_tensors_on_gpu = self.rules.new_tensors_on_gpu, on_gpu
        try:
            result = function(*args, **kwargs)
        finally:
            self.rules.new_tensors_on_gpu = before
        return result if named is None else _place(result, on_gpu)


@contextmanager
def _watching_this_thread(log):
    with _Rules(log) as rules, _Facade(rules):
        yield


def _install_driver(patch):
    """What the project and PyTorch ask of `torch.cuda`."""
    constants = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "empty_cache": None,
        "get_arch_list": ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"],
        "get_device_capability": (9, 0),
        "get_device_name": "Pretend GPU",
        "get_device_properties": SimpleNamespace(L2_cache_size=0),
        "mem_get_info": (80 * 2**30, 80 * 2**30),
        "set_device": None,
        "synchronize": None,
        "set_rng_state": None,  # The CPU's generator does the drawing, and `fork_rng` restores that one anyway.
        "get_rng_state": torch.get_rng_state(),
    }
    for name, constant in constants.items():
        patch.setattr(torch.cuda, name, lambda *_, constant=constant, **__: constant)
    patch.setattr(torch.cuda, "default_generators", (torch.default_generator,))
    patch.setattr(torch, "Generator", _Generator)
    # Optimisers would otherwise ask a real driver about its streams.
    patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
    patch.setattr(torch.accelerator, "is_available", lambda: False)


@contextmanager
def pretend_gpu():
    """Within it the machine has one GPU. Yields the `Log` of what happened there."""
    import_module("torch._dynamo")  # The first optimiser would import it, and the import would probe the false driver.
    log, threads, run = Log(), [], threading.Thread.run

    def run_watched(thread):  # A new thread inherits no mode, and the scoring service answers in threads.
        threads.append(thread)
        with _watching_this_thread(log):
            run(thread)

    with pytest.MonkeyPatch.context() as patch:
        _install_driver(patch)
        patch.setattr(threading.Thread, "run", run_watched)
        with _watching_this_thread(log):
            try:
                yield log
            finally:
                for thread in threads:  # Leaving a mode resets flags of the process, so this thread must leave last.
                    thread.join(timeout=5)
