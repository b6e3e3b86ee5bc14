"""Open an ONNX graph on the processor or a GPU."""

import sys
from contextlib import redirect_stdout
from functools import cache
from typing import Literal, get_args

import onnxruntime

from knowlink.data.errors import KnowlinkError

Device = Literal["cpu", "cuda"]

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_UNUSABLE = "ONNX Runtime cannot use the GPU; are its driver and CUDA's libraries installed?"


def check_device(device: Device) -> None:
    """Refuse a device that this installation cannot use."""
    if device not in get_args(Device):
        raise KnowlinkError(f"the device must be cpu or cuda, not {device!r}")
    if device == "cuda" and _CUDA not in onnxruntime.get_available_providers():
        command = "pip uninstall onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'"
        raise KnowlinkError(f"this ONNX Runtime has no CUDA; run: {command}")


def open_session(graph: str | bytes, device: Device = "cpu") -> onnxruntime.InferenceSession:
    """Load a graph to run on the calling thread: whole passes side by side beat one pass split over threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if device == "cpu":
        return onnxruntime.InferenceSession(graph, options, providers=[_CPU])
    _load_cuda()
    # With its fallback, a GPU that fails would hand the work to the processor, and say so among the answers.
    providers = [(_CUDA, {"use_tf32": 0}), _CPU]
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=providers, enable_fallback=False)
    except RuntimeError as error:
        raise KnowlinkError(f"{_UNUSABLE} ({' '.join(str(error).split())})") from None
    # A missing library gives no more than a warning.
    if _CUDA not in session.get_providers():
        raise KnowlinkError(_UNUSABLE)
    return session


@cache
def _load_cuda() -> None:
    """Load the CUDA libraries that pip installed. ONNX Runtime prints what is missing, and stdout is for answers."""
    with redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()
