"""CLIP ViT-B/32, with random weights, against plain open_clip programs and other runtimes."""

import copy
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import open_clip
import torch
import torch.nn.functional as F
from mmengine import Config
from PIL import Image
from safetensors.torch import save_file
from torch.utils.data import DataLoader, Dataset

import mmreclip
from benchmarks.speed.inputs import DEVICE, WORKER_COUNT, run_training, write_images
from benchmarks.speed.timing import Program, RecordIteration, repeat_forever
from mmreclip.apis import training
from mmreclip.methods.pseudo_labeling.propagation import compute_class_centroids
from mmreclip.ops.precision import has_fast_bf16
from mmreclip.utils.images import THREAD_COUNT

MODEL, BATCH_SIZE = 'ViT-B-32', 64
IMAGE_SIZE = (500, 375)  # ImageNet's most common width and height
CLASSES = [f'thing {number}' for number in range(100)]
LEARNING_RATE = 1e-9  # the branches then keep agreeing, so every image is trained on

ImageEncoder = Callable[[torch.Tensor], torch.Tensor]


class _ImageDirectory(Dataset):
    def __init__(self, directory: Path, preprocess: Any) -> None:
        self.paths, self.preprocess = sorted(directory.iterdir()), preprocess

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.preprocess(Image.open(self.paths[index]))


def write_weights(directory: Path) -> Path:
    """Write random weights, and return their file."""
    save_file(open_clip.create_model(MODEL).state_dict(), directory / 'clip.safetensors')
    return directory / 'clip.safetensors'


def _write_inputs(parent: Path, image_count: int) -> Path:
    directory = Path(tempfile.mkdtemp(dir=parent))
    write_images(directory / 'images', image_count, IMAGE_SIZE)
    write_weights(directory)
    return directory


def _build_plain_parts(directory: Path) -> tuple[open_clip.CLIP, DataLoader, torch.Tensor]:
    weights = str(directory / 'clip.safetensors')
    model, _, preprocess = open_clip.create_model_and_transforms(MODEL, weights, device=DEVICE)
    images = _ImageDirectory(directory / 'images', preprocess)
    worker_count = min(torch.get_num_threads(), THREAD_COUNT)  # as many as decode for us
    loader = DataLoader(
        images, BATCH_SIZE, num_workers=worker_count, multiprocessing_context='fork'
    )
    tokens = open_clip.tokenize([f'a photo of a {name}.' for name in CLASSES]).to(DEVICE)
    return model.eval().requires_grad_(False), loader, tokens


def _build_config(directory: Path, method: str, options: dict[str, Any]) -> Config:
    model = dict(name=MODEL, weights=str(directory / 'clip.safetensors'), quick_gelu=False)
    shared = {'model': dict(model, classes=CLASSES), 'feature_cache': False, 'quiet': True}
    work_dir = directory / options['precision']
    options = {
        **shared,
        'train_dataloader.num_workers': WORKER_COUNT,
        'val_dataloader': None,
        **options,
    }
    return training.load_config(mmreclip.config_path(f'_base_/{method}_clip'), options, work_dir)


def _run_plain_reclip(directory: Path, record_iteration: RecordIteration) -> None:
    visual, loader, tokens = _build_plain_parts(directory)
    textual = copy.deepcopy(visual)
    norms = [
        value.requires_grad_()
        for model, is_image_branch in ((visual, True), (textual, False))
        for name, value in model.named_parameters()
        if 'ln_' in name and name.startswith('visual.') == is_image_branch
    ]
    optimizer = torch.optim.SGD(norms, LEARNING_RATE, momentum=0.9)

    @torch.no_grad()
    def compute_labels(model: open_clip.CLIP) -> tuple[torch.Tensor, torch.Tensor]:
        features = torch.cat([model.encode_image(batch.to(DEVICE), True) for batch in loader])
        texts = model.encode_text(tokens, True)
        labels = mmreclip.pseudo_label(features, texts, 'reclip').argmax(1)
        return labels, compute_class_centroids(features, labels, texts)

    def run_epoch() -> None:
        (labels, centroids), (text_branch_labels, _) = (
            compute_labels(visual),
            compute_labels(textual),
        )
        agreed = labels.where(labels == text_branch_labels, -100)
        for pixels, targets in zip(loader, agreed.split(BATCH_SIZE), strict=True):
            for model in (visual, textual):
                vectors = centroids if model is visual else model.encode_text(tokens, True)
                logits = 100 * model.encode_image(pixels.to(DEVICE), True) @ vectors.T
                F.cross_entropy(logits, targets).backward()
            optimizer.step()
            optimizer.zero_grad()

    repeat_forever(run_epoch, record_iteration)


def _run_native_reclip(directory: Path, precision: str, record_iteration: RecordIteration) -> None:
    options = {
        'reclip': dict(target=str(directory / 'images'), epochs=100),
        'optim_wrapper.optimizer.lr': LEARNING_RATE,
        'precision': precision,
    }
    cfg = _build_config(directory, 'reclip', options)
    # With untuned norms the first epoch would skip a pass that the later ones make.
    runner = training.build_runner(cfg)
    runner.unwrapped_model.visual.change.data.fill_(LEARNING_RATE)
    run_training(runner, record_iteration, 'before_stage')


def build_reclip_programs(directory: Path, args: Namespace) -> dict[str, Program]:
    directory = _write_inputs(directory, args.images)
    return {
        'the plain algorithm': Program(partial(_run_plain_reclip, directory)),
        'fp32': Program(partial(_run_native_reclip, directory, 'fp32')),
        'default precision': Program(partial(_run_native_reclip, directory, 'auto')),
    }


def _export_image_encoder(directory: Path) -> Path:
    model, _, _ = _build_plain_parts(directory)
    inputs, path = (torch.zeros(2, 3, *model.visual.image_size),), directory / 'visual.onnx'
    torch.onnx.export(model.visual, inputs, path, dynamic_shapes=[{0: 'batch'}], verbose=False)
    return path


def _load_onnx_runtime(path: Path) -> ImageEncoder:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return lambda pixels: torch.from_numpy(session.run(None, {name: pixels.numpy()})[0])


def _load_openvino(path: Path) -> ImageEncoder:
    import openvino

    options = dict(INFERENCE_NUM_THREADS=torch.get_num_threads())
    model = openvino.Core().compile_model(path, 'CPU', options)  # bf16 where the CPU has it
    return lambda pixels: torch.from_numpy(model(pixels.numpy())[0])


@torch.no_grad()
def _run_plain_zero_shot(
    directory: Path,
    load_encoder: Callable[[], ImageEncoder] | None,
    record_iteration: RecordIteration,
) -> None:
    """Without `load_encoder`, run open_clip under autocast, as its README does on a GPU."""
    model, loader, tokens = _build_plain_parts(directory)
    texts = model.encode_text(tokens, True)
    encode = load_encoder() if load_encoder else model.encode_image

    def classify_images() -> None:
        for batch in loader:
            with torch.autocast(DEVICE, enabled=DEVICE == 'cuda' or has_fast_bf16(batch.device)):
                features = encode(batch.to(DEVICE))
            (100 * F.normalize(features.float()) @ texts.T).softmax(1).cpu()

    repeat_forever(classify_images, record_iteration)


def _run_native_zero_shot(
    directory: Path, precision: str, record_iteration: RecordIteration
) -> None:
    training.run_training(_build_config(directory, 'dapl', {'precision': precision}))
    repeat_forever(
        partial(mmreclip.load(directory / precision), directory / 'images'), record_iteration
    )


def build_zero_shot_programs(directory: Path, args: Namespace) -> dict[str, Program]:
    directory = _write_inputs(directory, args.images)
    programs = {'an open_clip loop': Program(partial(_run_plain_zero_shot, directory, None))}
    runtimes = {'onnxruntime': _load_onnx_runtime, 'openvino': _load_openvino}
    if names := [name for name in args.runtimes if DEVICE == 'cpu' and find_spec(name)]:
        path = _export_image_encoder(directory)
        for name in names:
            run = partial(_run_plain_zero_shot, directory, partial(runtimes[name], path))
            programs[name] = Program(run, is_peer=True)
    precisions = {'default precision': 'auto'} | ({'int8': 'int8'} if DEVICE == 'cpu' else {})
    return programs | {
        title: Program(partial(_run_native_zero_shot, directory, precision))
        for title, precision in precisions.items()
    }
