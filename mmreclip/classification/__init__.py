"""CLIP with ReCLIP and DaPL. Importing this registers them in mmengine's root registries."""

from mmreclip.errors import translate_import_errors

with translate_import_errors('pip install ".[clip]" in the mmreclip checkout'):
    from mmreclip.classification.datasets.images import (
        BareImages,
        BaseClassificationDataset,
        ClassifiedImages,
        MMPretrainImages,
        TorchvisionImages,
    )
    from mmreclip.classification.engine.pseudo_labeler import FeaturePseudoLabeler
    from mmreclip.classification.engine.runner import ClassificationRunner
    from mmreclip.classification.engine.zero_shot_labeler import ZeroShotPseudoLabeler
    from mmreclip.classification.models.dapl import AdaptedCLIP
    from mmreclip.classification.models.encoders.base import (
        ImageFormat,
        ImageTextEncoder,
        TransformerBlocks,
    )
    from mmreclip.classification.models.encoders.open_clip_encoder import OpenCLIPEncoder
    from mmreclip.classification.models.encoders.transformers_encoder import TransformersEncoder
    from mmreclip.classification.models.reclip import ReCLIP

__all__ = [
    'AdaptedCLIP',
    'BareImages',
    'BaseClassificationDataset',
    'ClassificationRunner',
    'ClassifiedImages',
    'FeaturePseudoLabeler',
    'ImageFormat',
    'ImageTextEncoder',
    'MMPretrainImages',
    'OpenCLIPEncoder',
    'ReCLIP',
    'TorchvisionImages',
    'TransformerBlocks',
    'TransformersEncoder',
    'ZeroShotPseudoLabeler',
]
