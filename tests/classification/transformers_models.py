"""Shrunk CLIP and SigLIP models with random weights, as transformers saves them."""

import io
import string

import sentencepiece
import torch
import transformers

LAYERS = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=2)
VISION_CONFIG = dict(LAYERS, image_size=32, patch_size=8)
CONTEXT_LENGTH = 40
CHARACTERS = string.ascii_lowercase + '.'


def build_clip_components(directory):
    tokens = [*CHARACTERS, *(f'{each}</w>' for each in CHARACTERS)]
    tokens += ['<|startoftext|>', '<|endoftext|>']
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = transformers.CLIPTokenizer(vocabulary, [], model_max_length=CONTEXT_LENGTH)
    image_processor = transformers.CLIPImageProcessor(size=32, crop_size=32)
    return transformers.CLIPProcessor(image_processor, tokenizer), transformers.CLIPConfig


def build_siglip_components(directory):
    content = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([' '.join(CHARACTERS)]),
        model_writer=content,
        model_type='char',
        minloglevel=2,
    )
    (directory / 'spiece.model').write_bytes(content.getvalue())
    tokenizer = transformers.SiglipTokenizer(
        str(directory / 'spiece.model'),
        model_max_length=CONTEXT_LENGTH,
        model_input_names=['input_ids'],  # as in the published models
    )
    image_processor = transformers.SiglipImageProcessor(size=dict(height=32, width=32))
    return transformers.SiglipProcessor(image_processor, tokenizer), transformers.SiglipConfig


COMPONENT_BUILDERS = dict(clip=build_clip_components, siglip=build_siglip_components)


def write_model(directory, model_type, seed=0):
    """Save a model of `model_type`, 'clip' or 'siglip', with its processor."""
    directory.mkdir(parents=True)
    processor, config_class = COMPONENT_BUILDERS[model_type](directory)
    tokenizer = processor.tokenizer
    text_config = dict(
        LAYERS,
        vocab_size=len(tokenizer),
        max_position_embeddings=CONTEXT_LENGTH,
        **{f'{kind}_token_id': getattr(tokenizer, f'{kind}_token_id') for kind in ('bos', 'eos')},
    )
    torch.manual_seed(seed)
    config = config_class(text_config=text_config, vision_config=VISION_CONFIG)
    model = transformers.AutoModel.from_config(config)
    torch.nn.init.constant_(model.logit_scale, 3.0)
    if model_type == 'siglip':
        torch.nn.init.constant_(model.logit_bias, -10.0)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


@torch.no_grad()
def compute_reference_logits(name, images, captions):
    """Return transformers' own (images, captions) logits."""
    processor = transformers.AutoProcessor.from_pretrained(name)
    inputs = processor(text=captions, images=images, padding='max_length', return_tensors='pt')
    return transformers.AutoModel.from_pretrained(name)(**inputs).logits_per_image
