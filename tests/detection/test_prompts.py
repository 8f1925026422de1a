import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from mmreclip import InputError
from mmreclip.detection.models.glip.prompts import build_phrases, tokenize_prompt
from mmreclip.storage.hub import load_from_hub

NAMES = [
    'car',
    'cart',
    'race car',
    'car_door',
    'Éclair',
    'St. Bernard',
    'snowplough',
    '3.5 t',
    '人',
]


@pytest.fixture(scope='module')
def tokenizer():
    return load_from_hub(AutoTokenizer.from_pretrained, 'bert-base-uncased')


@given(classes=st.permutations(NAMES), prefix=st.sampled_from(['', 'a foggy car photo of ']))
def test_each_class_has_exactly_the_tokens_of_its_name(tokenizer, classes, prefix):
    prompt = tokenize_prompt(build_phrases(classes, prefix), tokenizer, 256)
    for name, tokens in zip(classes, prompt.class_tokens.bool(), strict=True):
        expected_ids = tokenizer(name.replace('_', ' '), add_special_tokens=False)['input_ids']
        assert prompt.ids[tokens].tolist() == expected_ids
    assert prompt.class_tokens.sum(0).max() == 1


def test_template_words_are_not_negatives_but_separators_are(tokenizer):
    wording = {'bus': dict(prefix='big ', name='coach', suffix=' with wheels')}
    prompt = tokenize_prompt(
        build_phrases(['car', 'bus'], 'a wet photo of ', wording), tokenizer, 256
    )
    words = tokenizer.convert_ids_to_tokens
    assert words(prompt.ids[prompt.loss_mask]) == ['[CLS]', 'car', '.', 'coach', '[SEP]']
    assert words(prompt.ids[~prompt.loss_mask]) == [
        'a',
        'wet',
        'photo',
        'of',
        'big',
        'with',
        'wheels',
    ]


def test_a_list_at_the_token_limit_is_accepted_and_a_longer_one_is_refused_by_name(tokenizer):
    classes = ['car'] * 126 + ['race car']
    assert tokenize_prompt(build_phrases(classes), tokenizer, 256).class_tokens.sum() == 128
    with pytest.raises(InputError, match=r"260 tokens.*from 'zebra' on"):
        tokenize_prompt(build_phrases([*classes, 'zebra', 'bus']), tokenizer, 256)


def test_a_class_without_words_is_refused(tokenizer):
    with pytest.raises(InputError, match='Class number 2'):
        tokenize_prompt(build_phrases(['car', '(other)']), tokenizer, 256)
