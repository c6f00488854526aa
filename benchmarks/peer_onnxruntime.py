"""ONNX Runtime with all its graph optimisations, on fastmlp's export of the same network."""

import onnxruntime

from fastmlp.base.machine import usable_cores
from fastmlp.bench.calls import Call, network, repeated
from fastmlp.bench.workload import Workload
from fastmlp.interop.onnx import to_onnx


def predict(workload: Workload) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    model = to_onnx(network(workload, backend="numpy")).SerializeToString()
    session, inputs = (
        onnxruntime.InferenceSession(model, options),
        {"X": workload.data(workload.batch)[0]},
    )
    return repeated(lambda: session.run(["Y"], inputs), workload)
