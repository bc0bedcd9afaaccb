"""Runs a small convolutional network through ONNX Runtime's ROCm provider."""
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

shapes = {"w1": (32, 3, 7, 7), "w2": (64, 32, 3, 3)}
weights = [numpy_helper.from_array(np.ones(shape, "float32"), name) for name, shape in shapes.items()]
nodes = [
    helper.make_node("Conv", ["x", "w1"], ["a"], strides=[2, 2], pads=[3] * 4),
    helper.make_node("MaxPool", ["a"], ["b"], kernel_shape=[3, 3], strides=[2, 2]),
    helper.make_node("Conv", ["b", "w2"], ["c"], pads=[1] * 4),
    helper.make_node("GlobalAveragePool", ["c"], ["y"]),
]
x = helper.make_tensor_value_info("x", TensorProto.FLOAT, (4, 3, 128, 128))
y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
graph = helper.make_graph(nodes, "network", [x], [y], weights)
model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["ROCMExecutionProvider"])
assert "ROCMExecutionProvider" in session.get_providers()
session.run(None, {"x": np.ones((4, 3, 128, 128), "float32")})
