"""The U-Net of the `Learned` prior, defined once for PyTorch and for its export to ONNX."""

import numpy as np
import onnx
import torch
from torch.nn import functional

WIDTHS = (16, 32, 48, 64)
HEAD_WIDTH = 32
#: At least the candidate steps, the log error and the state.
OUTPUT_COUNT = 32


def apply_unet(layers, x):
    """Apply the network with the operations of `TorchLayers` or `OnnxLayers`."""

    def apply_residual_block(name, x, width):
        hidden = layers.activate(layers.convolve(f"{name}a", x, width, 3))
        return layers.activate(layers.add(x, layers.convolve(f"{name}b", hidden, width, 3)))

    x = pixel_features = layers.activate(layers.convolve("input", x, HEAD_WIDTH, 1))
    skips = []
    for level, width in enumerate(WIDTHS):
        x = layers.convolve(f"down{level}", layers.downsample(x) if level else x, width, 3 if level else 1)
        x = apply_residual_block(f"encode{level}", x, width)
        skips.append(x)
    for level in reversed(range(len(WIDTHS) - 1)):
        x = layers.add(skips[level], layers.upsample(layers.convolve(f"up{level}", x, WIDTHS[level], 1)))
        if level:
            x = apply_residual_block(f"decode{level}", x, WIDTHS[level])
    x = layers.activate(layers.convolve("decode0", x, WIDTHS[0], 3))
    x = layers.activate(layers.add(pixel_features, layers.convolve("merge", x, HEAD_WIDTH, 1)))
    return layers.convolve("output", x, OUTPUT_COUNT, 1)


class TorchLayers:
    """Operations on (batch, channel, Y, X). A convolution creates its parameters on first use."""

    activate = staticmethod(torch.relu_)
    add = staticmethod(torch.add)

    def __init__(self):
        self.parameters = {}

    def convolve(self, name, x, width, size):
        if name not in self.parameters:
            std = (0.01 if name == "output" else 1) * (size * size * x.shape[1]) ** -0.5
            kernel = (std * torch.randn(width, x.shape[1], size, size)).contiguous(memory_format=torch.channels_last)
            self.parameters[name] = kernel.requires_grad_(), torch.zeros(width, requires_grad=True)
        return functional.conv2d(x, *self.parameters[name], padding=size // 2)

    def downsample(self, x):
        return functional.avg_pool2d(x, 2)

    def upsample(self, x):
        return functional.interpolate(x, scale_factor=2)


class OnnxLayers:
    """Builds the graph on (batch, channel, Y, X). Parameters are stored as float16."""

    def __init__(self, parameters):
        self.parameters = parameters
        self.nodes = []
        self.initializers = []

    def add_node(self, operator, *inputs, **attributes):
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, values):
        name = f"constant{len(self.initializers)}"
        self.initializers.append(onnx.numpy_helper.from_array(np.ascontiguousarray(values, np.float16), name))
        return self.add_node("Cast", name, to=onnx.TensorProto.FLOAT)

    def convolve(self, name, x, width, size):
        kernel, bias = (item.detach().numpy() for item in self.parameters[name])
        return self.add_node("Conv", x, self.add_constant(kernel), self.add_constant(bias), pads=[size // 2] * 4)

    def activate(self, x):
        return self.add_node("Relu", x)

    def add(self, first, second):
        return self.add_node("Add", first, second)

    def downsample(self, x):
        return self.add_node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])

    def upsample(self, x):
        scales = self.add_constant([1, 1, 2, 2])
        return self.add_node("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def save_model(parameters, path):
    layers = OnnxLayers(parameters)
    output = apply_unet(layers, "inputs")
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4)] for name in ("inputs", output)
    )
    graph = onnx.helper.make_graph(layers.nodes, "estimator", inputs, outputs, layers.initializers)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8), path)
