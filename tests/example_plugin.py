"""A user's plugin, which `test_plugin.py` copies next to a config outside the package."""

from pathlib import Path

import torch
from mmcv.transforms import BaseTransform
from mmdet.registry import MODELS, TRANSFORMS
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.registry import DATASETS, HOOKS, METRICS, TASK_UTILS
from mmengine.registry import MODELS as ROOT_MODELS

from mmreclip.classification import AdaptedCLIP, ClassifiedImages, FeaturePseudoLabeler
from mmreclip.detection import AdaptedGLIP, BoxPseudoLabeler, LabelledImages


@MODELS.register_module()
class RegularizedGLIP(AdaptedGLIP):
    def __init__(self, penalty, **kwargs):
        super().__init__(**kwargs)
        self.penalty = penalty

    def loss(self, batch_inputs, samples):
        penalty = self.penalty * self.ptt.weight.square().sum()
        return {**super().loss(batch_inputs, samples), 'loss_penalty': penalty}


@TASK_UTILS.register_module()
class TopBoxPseudoLabeler(BoxPseudoLabeler):
    def select_boxes(self, detections):
        best = detections[detections.scores.argsort(descending=True)[:1]]
        best.is_selected = torch.ones_like(best.scores, dtype=torch.bool)
        return best


@TRANSFORMS.register_module()
class RecordPaths(BaseTransform):
    def __init__(self, log_path):
        self.log_path = Path(log_path)

    def transform(self, results):
        with self.log_path.open('a') as file:
            print(results['img_path'], file=file)
        return results


@DATASETS.register_module()
class FirstTenImages(LabelledImages):
    def read(self):
        labels = super().read()
        labels.images = labels.images[:10]
        return labels


@METRICS.register_module()
class LabelCount(BaseMetric):
    default_prefix = 'count'

    def process(self, data_batch, data_samples):
        for sample in data_samples:
            labels = (
                sample['gt_label'] if 'gt_label' in sample else sample['gt_instances']['labels']
            )
            self.results.append(len(labels))

    def compute_metrics(self, results):
        return dict(labels=sum(results))


@HOOKS.register_module()
class RecordLearningRates(Hook):
    def __init__(self, log_path):
        self.log_path = Path(log_path)

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        with self.log_path.open('a') as file:
            print(runner.optim_wrapper.get_lr()['lr'][0], file=file)


@ROOT_MODELS.register_module()
class UniformCLIP(AdaptedCLIP):
    def build_head(self):
        head = super().build_head()
        return lambda features: 0 * head(features)


@TASK_UTILS.register_module()
class FirstClassPseudoLabeler(FeaturePseudoLabeler):
    def compute_probabilities(self, images, texts, source=None):
        return torch.eye(len(texts))[:1].expand(len(images), -1)


@DATASETS.register_module()
class EveryOtherImage(ClassifiedImages):
    def read(self):
        return super().read()[::2]
