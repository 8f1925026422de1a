"""Tracing a module into an ONNX graph, and writing the file. Both tasks use it."""

import io
import json
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmreclip.errors import InputError, translate_import_errors
from mmreclip.utils.files import atomic_write

with translate_import_errors('pip install onnx onnxscript'):
    import onnx
    from onnxscript import opset18

FORMAT_VERSION = 1
OPSET_VERSION = 20
MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph
MIN_HALF_SIZE = 1024  # a smaller tensor stays in fp32: it saves few bytes, and may be a scale


def check_weight_size(weights: Iterable[Tensor], description: str) -> None:
    """Refuse `weights` that exceed `MAX_BYTES` in fp32. `description` starts the message."""
    if sum(4 * weight.numel() for weight in weights) > MAX_BYTES:
        raise InputError(
            f'{description} exceeds the 2 GB limit of one ONNX file. Export the adapter instead.'
        )


def trace_module(
    module: nn.Module,
    inputs: dict[str, Tensor],
    output_names: Sequence[str],
    dynamic_shapes: dict[str, dict[int, Any]],
) -> onnx.ModelProto:
    """Return the graph of `module`, without printing anything.

    Args:
        inputs: example arguments in positional order, by their names in the graph.
        dynamic_shapes: the `torch.export.Dim` of each variable axis, by input name.
    """
    with torch.no_grad(), _suppress_output():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=tuple(dynamic_shapes.get(name) for name in inputs),
            opset_version=OPSET_VERSION,
            custom_translation_table=_TRANSLATIONS,
        )
        assert program is not None
        model = program.model_proto
    for value in model.graph.input:  # the exporter makes an axis constant rather than fail
        dims = value.type.tensor_type.shape.dim
        if any(dims[axis].HasField('dim_value') for axis in dynamic_shapes.get(value.name, ())):
            raise InputError(f'This model cannot be traced with a variable size of {value.name}.')
    # Stack traces contain local paths, and symbolic sizes would clash between merged graphs.
    del model.graph.value_info[:]
    for item in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        del item.metadata_props[:]
    return model


def write_model(model: onnx.ModelProto, path: Path, metadata: dict[str, Any], half: bool) -> None:
    """Write `model` atomically.

    Args:
        metadata: each value is stored as JSON, after `format_version`.
        half: store the weights in fp16. Inputs, outputs and arithmetic stay in fp32.
    """
    if half:
        convert_weights_to_half(model.graph)
    metadata = dict(format_version=FORMAT_VERSION, **metadata)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with atomic_write(path) as temporary:
        temporary.write_bytes(model.SerializeToString())


def convert_weights_to_half(graph: onnx.GraphProto) -> None:
    """Replace each large matrix or kernel within fp16's range by an fp16 one and a `Cast` node."""
    for weight in graph.initializer:
        if weight.data_type != onnx.TensorProto.FLOAT or len(weight.dims) < 2:
            continue
        values, name = onnx.numpy_helper.to_array(weight), weight.name
        if values.size >= MIN_HALF_SIZE and np.abs(values).max() <= np.finfo(np.float16).max:
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f'{name}.fp16'))
            cast = onnx.helper.make_node('Cast', [weight.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)


def _translate_stable_sort(
    values: Any, stable: bool = True, dim: int = -1, descending: bool = False
) -> Any:
    """ONNX's `TopK` orders equal values by index, so it is a stable sort."""
    axes: Any = opset18.Constant(value_ints=[dim])
    length = opset18.Gather(opset18.Shape(values), axes)
    return opset18.TopK(values, length, axis=dim, largest=int(descending))


def _translate_is_all_true(values: Any) -> Any:
    integers: Any = opset18.Cast(values, to=onnx.TensorProto.INT32)
    minimum: Any = opset18.ReduceMin(integers, keepdims=0)
    return opset18.Cast(minimum, to=onnx.TensorProto.BOOL)


# Operators that torch's exporter does not translate.
_TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.sort.stable: _translate_stable_sort,
    torch.ops.aten._is_all_true.default: _translate_is_all_true,
}


@contextmanager
def _suppress_output() -> Iterator[None]:
    """Discard the exporter's progress lines, warnings and log records. Exceptions propagate."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action='ignore'),
        ):
            yield
    finally:
        logging.disable(previous_level)
