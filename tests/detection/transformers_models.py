"""Shrunk transformers detectors with random weights, written by `save_pretrained`."""

import string

import torch
import transformers

CLASSES = ('car', 'person', 'bus', 'kite')
PHRASES = ('car', 'person', 'big bus')
DECODER = dict(
    d_model=32,
    encoder_layers=1,
    decoder_layers=2,
    encoder_attention_heads=2,
    decoder_attention_heads=2,
    encoder_ffn_dim=32,
    decoder_ffn_dim=32,
    num_queries=12,
    dropout=0.1,
)
ENCODER = dict(hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
RESNET = dict(embedding_size=8, hidden_sizes=[8, 16, 16, 16], depths=[1] * 4, out_indices=[2, 3, 4])
CLOSED_HEAD = dict(DECODER, id2label=dict(enumerate(CLASSES)))
HYBRID_ENCODER = dict(
    CLOSED_HEAD,
    encoder_hidden_dim=32,
    encoder_in_channels=[16] * 3,
    decoder_in_channels=[32] * 3,
    initializer_range=0.1,
)
SHORTEST_EDGE, FIXED_SIZE = dict(shortest_edge=96, longest_edge=144), dict(height=96, width=96)


def build_detr():
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**RESNET), init_std=0.2, **CLOSED_HEAD
    )
    model = transformers.DetrForObjectDetection(config)
    torch.nn.init.normal_(model.model.query_position_embeddings.weight, std=10)  # distinct queries
    return model, transformers.DetrImageProcessor(size=SHORTEST_EDGE)


def build_rt_detr():
    backbone = transformers.RTDetrResNetConfig(**RESNET)
    config = transformers.RTDetrConfig(backbone_config=backbone, **HYBRID_ENCODER)
    processor = transformers.RTDetrImageProcessor(size=FIXED_SIZE)
    return transformers.RTDetrForObjectDetection(config), processor


def build_d_fine():
    backbone = transformers.HGNetV2Config(
        **RESNET,
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 8, 16, 16],
        stage_mid_channels=[8] * 4,
        stage_out_channels=RESNET['hidden_sizes'],
        stage_num_blocks=[1] * 4,
        stage_numb_of_layers=[1] * 4,
    )
    config = transformers.DFineConfig(backbone_config=backbone, **HYBRID_ENCODER)
    processor = transformers.RTDetrImageProcessor(size=FIXED_SIZE)
    return transformers.DFineForObjectDetection(config), processor


def build_owlvit():
    letters = [letter + suffix for letter in string.ascii_lowercase for suffix in ('', '</w>')]
    tokens = ['!', *letters, '<|startoftext|>', '<|endoftext|>']
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = transformers.CLIPTokenizer(vocabulary, [], pad_token='!', model_max_length=32)
    config = transformers.OwlViTConfig(
        text_config=dict(ENCODER, vocab_size=len(tokens), max_position_embeddings=32),
        vision_config=dict(ENCODER, image_size=96, patch_size=16),
        projection_dim=32,
    )
    model = transformers.OwlViTForObjectDetection(config)
    for parameter in [*model.class_head.parameters(), *model.box_head.parameters()]:
        torch.nn.init.normal_(parameter, std=0.1)  # the default saturates the sigmoids
    image_processor = transformers.OwlViTImageProcessor(size=FIXED_SIZE)
    return model, transformers.OwlViTProcessor(image_processor, tokenizer)


def build_grounding_dino():
    tokens = [f'[unused{index}]' for index in range(1030)]
    # The model has BERT's ids of the delimiters as constants.
    tokens[0], tokens[1012], tokens[1029] = '[PAD]', '.', '?'
    tokens[100:109] = '[UNK]', '[CLS]', '[SEP]', '[MASK]', 'big', *CLASSES
    tokenizer = transformers.BertTokenizer({token: index for index, token in enumerate(tokens)})
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(
            embed_dim=8, depths=[1] * 3, num_heads=[1] * 3, window_size=2, out_indices=[2, 3]
        ),
        text_config=dict(ENCODER, model_type='bert', vocab_size=len(tokens)),
        max_text_len=32,
        num_feature_levels=3,
        **DECODER,
    )
    model = transformers.GroundingDinoForObjectDetection(config)
    torch.nn.init.constant_(model.model.decoder.layer_norm.weight, 0.2)  # unsaturated sigmoids
    image_processor = transformers.GroundingDinoImageProcessor(size=SHORTEST_EDGE)
    return model, transformers.GroundingDinoProcessor(image_processor, tokenizer)


BUILDERS = {
    'detr': build_detr,
    'rt_detr': build_rt_detr,
    'd_fine': build_d_fine,
    'owlvit': build_owlvit,
    'grounding-dino': build_grounding_dino,
}


def get_model_directory(model_type, tmp_path_factory):
    """Return the directory of a shrunk model, which is written once per test session."""
    directory = tmp_path_factory.getbasetemp() / f'transformers_{model_type}'
    if not directory.exists():
        torch.manual_seed(0)
        model, processor = BUILDERS[model_type]()
        for name, module in model.named_modules():
            if 'backbone' in name and isinstance(module, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(module.weight)  # features that vary with position
            if hasattr(module, 'running_var'):
                module.running_mean.normal_(std=0.1)
                module.running_var.uniform_(0.5, 1.5)
        model.save_pretrained(directory)
        processor.save_pretrained(directory)
    return directory
