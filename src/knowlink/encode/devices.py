"""Open an ONNX graph on the processor or a GPU."""

from typing import Literal, get_args

import onnxruntime

from knowlink.data.errors import KnowlinkError

Device = Literal["cpu", "cuda"]

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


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
    onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(graph, options, providers=[(_CUDA, {"use_tf32": 0}), _CPU])
    # It falls back to the processor with no more than a warning.
    if _CUDA not in session.get_providers():
        raise KnowlinkError("ONNX Runtime cannot use the GPU; are its driver and CUDA's libraries installed?")
    return session
